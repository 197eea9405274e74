package predict

import (
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/cluster/workload"
	"github.com/nodemedic/nodemedic/shared/drain/surge"
	"github.com/nodemedic/nodemedic/shared/job/settings"
)

var (
	startTime       = time.Date(2027, 1, 2, 15, 0, 0, 0, time.UTC)
	defaultSettings = settings.Drainer{LastCall: true, Surge: true, SurgeTimeout: 10 * time.Minute, SurgeOverlap: 30 * time.Second}

	voluntaryRules = Rules{WaitsForExit: true}
	forceFlagRules = Rules{WaitsForExit: true, Force: true}
	spotRules      = Rules{IsForced: true, Force: true, DeleteEmptyDirData: true, Notice: Notice{startTime, startTime.Add(2 * time.Minute), 30 * time.Second}}
	hookRules      = newHookRules()
)

func newHookRules() Rules {
	rules := NewForcedRules(startTime, startTime.Add(time.Hour))
	rules.WaitsForExit, rules.EndsOnCompletion = true, true
	return rules
}

type podOption = func(*corev1.Pod)

// newPod returns a ready pod of a StatefulSet on the drained node.
func newPod(name string, options ...podOption) *corev1.Pod {
	p := &corev1.Pod{Name: name, UID: types.UID(name), Labels: map[string]string{"app": "web"}, Annotations: map[string]string{}, Spec: corev1.PodSpec{NodeName: "drained"}}
	for _, option := range append([]podOption{withController("StatefulSet", "db"), withAge(time.Hour)}, options...) {
		option(p)
	}
	return p
}

// newWebPod returns a ready pod of the Deployment web on the drained node.
func newWebPod(name string, options ...podOption) *corev1.Pod {
	withHash := func(p *corev1.Pod) { p.Labels[pod.HashLabel] = "abc" }
	return newPod(name, append([]podOption{withController("ReplicaSet", "web-abc"), withHash}, options...)...)
}

func withController(kind, name string) podOption {
	return func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
	}
}

// withAge makes a pod that was created, and became ready, age before startTime.
func withAge(age time.Duration) podOption {
	return func(p *corev1.Pod) {
		p.CreationTimestamp = metav1.NewTime(startTime.Add(-age))
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: p.CreationTimestamp}}
	}
}

func withGracePeriod(seconds int64) podOption {
	return func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = &seconds }
}

func withAnnotation(key, value string) podOption {
	return func(p *corev1.Pod) { p.Annotations[key] = value }
}

func withDeletionAge(age time.Duration) podOption {
	return func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(startTime.Add(-age))) }
}

// withRelease releases the pod at startTime, when its Deployment had replicas ready pods.
func withRelease(replicas int) podOption {
	return func(p *corev1.Pod) {
		release := pod.Release{At: startTime, Deployment: "web", ReplicaSet: "web-abc", Replicas: replicas}
		if value, isSet := p.Annotations[pod.DoNotDisrupt]; isSet {
			release.DoNotDisrupt = &value
		}
		withController("Deployment", "web")(p)
		p.Annotations[pod.ReleaseAnnotation], p.Annotations[pod.DoNotDisrupt] = string(kube.MustMarshalJSON(release)), "true"
	}
}

func setToleration(p *corev1.Pod) {
	p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}
func setNodeCritical(p *corev1.Pod) { p.Spec.PriorityClassName = "system-node-critical" }
func setDoNotDisrupt(p *corev1.Pod) { p.Annotations[pod.DoNotDisrupt] = "true" }
func setOtherNode(p *corev1.Pod)    { p.Spec.NodeName = "other" }

// newInput returns the Input at elapsed after startTime.
func newInput(rules Rules, elapsed time.Duration, pods ...*corev1.Pod) Input {
	return Input{Policy: NewPolicy(defaultSettings, rules), Now: startTime.Add(elapsed), Node: &corev1.Node{Name: "drained"}, Pods: pods}
}

// newWebObservation returns the Observation of a Deployment that has a Service, and desiredReplicas.
func newWebObservation(desiredReplicas int32, pods ...*corev1.Pod) *Observation {
	deployment := &appsv1.Deployment{Name: "web", Spec: appsv1.DeploymentSpec{
		Replicas: &desiredReplicas,
		Strategy: appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(1))}},
	}}
	return &Observation{Context: surge.Context{
		Snapshot: workload.Snapshot{Workload: workload.Deployment{Object: deployment}, Pods: pods},
		Services: []*corev1.Service{{Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "web"}}}},
	}}
}

// outcome is the part of a Decision that the tests compare.
type outcome struct {
	Action Action
	Reason Reason
}

// predictOutcomes returns the outcomes by pod name. A pod that needs an Observation and has none gets an empty one.
func predictOutcomes(input Input) map[string]outcome {
	observations := map[types.UID]*Observation{}
	for _, p := range Predict(input).Filter(ActionObserve).ListPods() {
		observations[p.UID] = &Observation{}
	}
	maps.Copy(observations, input.Observations)
	input.Observations = observations
	outcomes := map[string]outcome{}
	for _, decision := range Predict(input) {
		outcomes[decision.Pod.Name] = outcome{decision.Action, decision.Reason}
	}
	return outcomes
}

var (
	evict    = outcome{Action: ActionEvict}
	release  = outcome{Action: ActionRelease}
	restore  = outcome{Action: ActionRestore}
	lastCall = outcome{Action: ActionLastCall}
)
