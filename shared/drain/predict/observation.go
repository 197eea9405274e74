package predict

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/cluster/volume"
	"github.com/nodemedic/nodemedic/shared/cluster/workload"
	"github.com/nodemedic/nodemedic/shared/drain/surge"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// observeConcurrency is how many of a node's pods are observed at a time.
const observeConcurrency = 8

// Observation is the cluster state that the decision for one pod needs. Only the needed fields are set.
type Observation struct {
	surge.Context
	// LocalVolume names a PersistentVolume of the pod whose data is on the node's own disks, or is "".
	LocalVolume string
	// PDBs are those of all namespaces.
	PDBs []*policyv1.PodDisruptionBudget
	// ReturnedPeer names a pod of the same workload that has returned to a node that is about to end, or is "".
	// A PodDisruptionBudget counts that pod as healthy.
	ReturnedPeer string
	// Err is the first read that failed. IsRetryExhausted is true if a forced drain should continue without it.
	Err              error
	IsRetryExhausted bool
}

// IsOutdatedFor reports whether the cached pods were listed before the release of p.
func (o *Observation) IsOutdatedFor(p *corev1.Pod) bool {
	return slices.ContainsFunc(o.Pods, func(listed *corev1.Pod) bool { return listed.UID == p.UID && !pod.IsReleased(listed) })
}

func (in Input) needsObservation(p *corev1.Pod) bool {
	return in.checkSurgeCandidate(p) == "" || in.needsVolumes(p) || in.needsPeers(p)
}

func (in Input) needsVolumes(p *corev1.Pod) bool {
	return !in.Policy.Force && len(pod.ListPVCNames(p)) > 0
}

func (in Input) needsPeers(p *corev1.Pod) bool {
	return in.Policy.WaitsForExit && in.Policy.HasDeadline() && pod.ToleratesCordon(p) && workload.GetKey(p).IsLongRunning()
}

// Observe returns an Observation for each of pods.
func (r *Reader) Observe(ctx context.Context, input Input, pods []*corev1.Pod) map[types.UID]*Observation {
	observations := map[types.UID]*Observation{}
	for i, observation := range parallel.Map(observeConcurrency, pods, func(p *corev1.Pod) *Observation {
		observation := &Observation{}
		observation.Err = r.observePod(ctx, input, p, observation)
		return observation
	}) {
		observations[pods[i].UID] = observation
	}
	return observations
}

// ObserveAndPredict makes the reads that input needs, and returns the decisions. None has ActionObserve.
func (r *Reader) ObserveAndPredict(ctx context.Context, input *Input) Decisions {
	input.Observations = r.Observe(ctx, *input, Predict(*input).Filter(ActionObserve).ListPods())
	return Predict(*input)
}

// FindRefusals returns the refusals for all of input.Pods.
func (r *Reader) FindRefusals(ctx context.Context, input Input) (refusals Decisions, err error) {
	for _, p := range input.Pods {
		var localVolume string
		if input.needsVolumes(p) {
			if localVolume, err = r.FindLocalVolume(ctx, p, input.Node); err != nil {
				return nil, err
			}
		}
		refusals = append(refusals, input.listRefusals(p, localVolume)...)
	}
	return refusals, nil
}

func (r *Reader) observePod(ctx context.Context, input Input, p *corev1.Pod, observation *Observation) (err error) {
	if input.needsVolumes(p) {
		if observation.LocalVolume, err = r.FindLocalVolume(ctx, p, input.Node); err != nil {
			return err
		}
	}
	switch {
	case input.findUnmovableReason(p) != "":
		observation.PDBs, err = r.ListPDBs(ctx)
	case input.needsPeers(p):
		observation.ReturnedPeer, err = r.findReturnedPeer(ctx, p)
	case pod.IsReleased(p) || input.checkSurgeCandidate(p) == "":
		observation.Context, err = r.readSurgeContext(ctx, p)
	}
	return err
}

func (r *Reader) readSurgeContext(ctx context.Context, p *corev1.Pod) (result surge.Context, err error) {
	if result.Snapshot, err = r.ReadWorkload(ctx, workload.GetKey(p)); err != nil || result.Workload == nil {
		return result, err
	}
	if result.DrainingNodes, err = r.ListDrainingNodes(ctx); err != nil {
		return result, err
	}
	if result.Services, err = r.ListServices(ctx, p.Namespace); err != nil || pod.IsReleased(p) {
		return result, err
	}
	for _, name := range pod.ListPVCNames(p) {
		pvc, err := r.cluster.PersistentVolumeClaims().InNamespace(p.Namespace).Get(ctx, name)
		if err != nil {
			return result, err
		}
		result.PVCs = append(result.PVCs, pvc)
	}
	return result, nil
}

// FindLocalVolume returns the name of a PersistentVolume of p whose data is on the disks of node, or "".
// An ephemeral volume does not count, since the replacement pod gets its own.
func (r *Reader) FindLocalVolume(ctx context.Context, p *corev1.Pod, node *corev1.Node) (string, error) {
	volumes, err := r.podVolumes.Get(p.UID, staticTTL, func() ([]*corev1.PersistentVolume, error) { return volume.ListForPod(ctx, r.cluster, p) })
	if index := slices.IndexFunc(volumes, func(v *corev1.PersistentVolume) bool { return volume.IsLocal(v, node) && !volume.IsEphemeral(v, p) }); index >= 0 {
		return volumes[index].Name, nil
	}
	return "", err
}

func (r *Reader) findReturnedPeer(ctx context.Context, p *corev1.Pod) (string, error) {
	pdbs, err := r.ListPDBs(ctx)
	if err != nil || len(pod.ListPDBNames(p, pdbs)) == 0 {
		return "", err
	}
	snapshot, err := r.ReadWorkload(ctx, workload.GetKey(p))
	if err != nil {
		return "", err
	}
	drains, err := r.ListDrains(ctx)
	for _, peer := range snapshot.Pods {
		drain, isDrained := drains[peer.Spec.NodeName]
		hasDeadline := isDrained && drain.Record.HasDeadline()
		if hasDeadline && peer.Spec.NodeName != p.Spec.NodeName && (Input{Progress: drain.Record.Progress}).hasReturned(peer) {
			return kube.NamespacedName(peer), nil
		}
	}
	return "", err
}
