package testbed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// StartKubelets runs the simulated kubelets and CSI driver until the next Reset. On live nodes the kubelets start and
// terminate pods and maintain volumesInUse; the driver attaches and detaches volumes on any node.
// Without them a deleted pod stays Terminating. Heartbeats do not depend on them.
func (env *Environment) StartKubelets(t TB) {
	t.Helper()
	requireNoError(t, env.startKubelets())
}

func (env *Environment) startKubelets() error {
	if env.kubeletsRunning.Swap(true) {
		return nil
	}
	runCtx, cancel := context.WithCancel(ctx)
	var workers sync.WaitGroup
	env.resetCleanups.pushFunc(func() {
		cancel()
		workers.Wait()
		env.kubeletsRunning.Store(false)
	})
	kubelet := &simulatedKubelet{env: env}
	pods := coreinformers.NewPodInformer(env.Kube, metav1.NamespaceAll, 0, nil)
	attachments := storageinformers.NewVolumeAttachmentInformer(env.Kube, 0, nil)
	return errors.Join(startController(runCtx, &workers, pods, kubelet.syncPod), startController(runCtx, &workers, attachments, env.syncAttachment))
}

// simulatedKubelet acts as the kubelet of every live node.
type simulatedKubelet struct {
	env       *Environment
	processes sync.Map // pod UID to *podProcess
}

// podProcess is the kubelet's state for one pod. The work queue never syncs one pod concurrently, so it needs no lock.
type podProcess struct {
	startTime    time.Time    // when the kubelet first saw the pod Pending
	exitTime     time.Time    // zero until the pod is deleted
	isMounted    bool         // its volumes are mounted
	fault        startupFault // in the last status update; empty once the pod is ready
	restartCount int32        // in the last status update of a crash loop
}

func (k *simulatedKubelet) syncPod(pod *corev1.Pod) error {
	if pod.Spec.NodeName == "" {
		return nil
	}
	stored, _ := k.processes.LoadOrStore(pod.UID, &podProcess{})
	process := stored.(*podProcess)
	isTerminating := pod.DeletionTimestamp != nil && *pod.DeletionGracePeriodSeconds > 0
	isStarting := pod.DeletionTimestamp == nil && (pod.Status.Phase == corev1.PodPending || process.fault != "")
	switch {
	case !isTerminating && !isStarting:
		return nil
	case !k.env.isNodeLive(pod.Spec.NodeName):
		return errRequeue
	case isTerminating:
		return k.terminatePod(pod, process)
	}
	return k.startPod(pod, process)
}

// startPod returns errRequeue until the pod is ready.
func (k *simulatedKubelet) startPod(pod *corev1.Pod, process *podProcess) error {
	if process.startTime.IsZero() {
		process.startTime = time.Now()
	}
	if !process.isMounted {
		if err := k.env.mountVolumes(pod); err != nil {
			return err
		}
		process.isMounted = true
	}
	behavior, elapsedTime := k.env.getPodBehavior(pod), time.Since(process.startTime)
	fault, err := k.resolveFault(pod, behavior.fault)
	if err != nil {
		return err
	}
	if fault != "" {
		if err := k.reportFault(pod, process, fault); err != nil {
			return err
		}
	}
	if fault == faultCrashLoop || fault == faultNeverReady || elapsedTime < behavior.startupDelay {
		return errRequeue
	}
	markReady(pod)
	if err := k.updateStatus(pod); err != nil {
		return err
	}
	process.fault = ""
	return nil
}

// resolveFault maps faultExclusiveLock to a crash loop while another pod has the lock, and to a normal startup otherwise.
func (k *simulatedKubelet) resolveFault(pod *corev1.Pod, fault startupFault) (startupFault, error) {
	if fault != faultExclusiveLock {
		return fault, nil
	}
	var pods corev1.PodList
	err := k.env.Client.List(ctx, &pods, client.InNamespace(pod.Namespace), client.MatchingLabels{"app": pod.Labels["app"]})
	if slices.ContainsFunc(pods.Items, func(other corev1.Pod) bool { return other.UID != pod.UID && hasRunningContainer(&other) }) {
		return faultCrashLoop, err
	}
	return "", err
}

// reportFault writes the status for fault, unless the last update already reported it.
func (k *simulatedKubelet) reportFault(pod *corev1.Pod, process *podProcess, fault startupFault) error {
	var restartCount int32
	switch fault {
	case faultRestart:
		markRestarted(pod)
	case faultInitRestart:
		markInitRestarted(pod)
	case faultCrashLoop:
		restartCount = countRestarts(time.Since(process.startTime))
		markCrashLooping(pod, restartCount)
	default:
		markRunning(pod)
	}
	if process.fault == fault && process.restartCount == restartCount {
		return nil
	}
	if err := k.updateStatus(pod); err != nil {
		return err
	}
	process.fault, process.restartCount = fault, restartCount
	return nil
}

func (k *simulatedKubelet) updateStatus(pod *corev1.Pod) error {
	if pod.Status.PodIP == "" {
		id := k.env.idCounter.Add(1)
		pod.Status.PodIP = fmt.Sprintf("100.%d.%d.%d", 64+id>>16&63, id>>8&255, id&255)
	}
	return k.env.Client.Status().Update(ctx, pod)
}

// terminatePod returns errRequeue until the pod's process has exited, and then completes the deletion.
// As on a real kubelet, the pod stays ready until then, and only the first deletion's grace period counts.
func (k *simulatedKubelet) terminatePod(pod *corev1.Pod, process *podProcess) error {
	if process.exitTime.IsZero() {
		process.exitTime = time.Now()
		if hasRunningContainer(pod) {
			gracePeriod := time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second
			process.exitTime = process.exitTime.Add(min(k.env.getPodBehavior(pod).shutdownDelay, gracePeriod))
		}
	}
	if time.Now().Before(process.exitTime) {
		return errRequeue
	}
	if err := k.env.unmountVolumes(pod); err != nil {
		return err
	}
	if pod.Status.Phase == corev1.PodRunning {
		markTerminated(pod)
		if err := k.env.Client.Status().Update(ctx, pod); err != nil {
			return err
		}
	}
	return k.env.Client.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
}
