package health

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/cluster/veto"
	"github.com/nodemedic/nodemedic/shared/cluster/volume"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// suggestRemediation returns the least destructive command that unblocks pods on the unresponsive machine m and that EC2
// would accept, and the reason for choosing it. Either result may be empty.
func (a *Assessor) suggestRemediation(ctx context.Context, m *Assessment, pods []*corev1.Pod) (rationale, command string, err error) {
	hasLocalVolume, err := a.hasLocalVolume(ctx, m.Node, pods)
	if err != nil {
		return "", "", err
	}
	buildEC2Command := func(arguments ...string) string {
		return shell.FormatCommand(slices.Concat([]string{"aws", "ec2"}, arguments, []string{"--region", m.Observation.Region, "--instance-ids", string(m.ID)})...)
	}
	switch state := m.Observation.State; {
	case m.Instance.Managed:
		return "an AWS service such as EKS Auto Mode manages and replaces the instance, and EC2 rejects calls to stop it", "", nil
	case state == instance.Stopped:
		return "its pods resume when the instance is started", buildEC2Command("start-instances"), nil
	case state == instance.Stopping:
		return "a forced stop does not wait for the operating system", buildEC2Command("stop-instances", "--force"), nil
	case state != instance.Running:
		return "", "", nil
	case hasLocalVolume:
		rationale, command = "it has a local volume: a reboot preserves an instance store's data, and a stop would lose it", buildEC2Command("reboot-instances")
	case m.Instance.Lifecycle == "spot" || m.Observation.HibernationEnabled:
		// A one-time spot instance cannot be stopped, and the reaper detaches no volume from an instance that may hibernate.
		return a.suggestFencing(ctx, m, pods)
	default:
		rationale, command = "after a stop the reaper detaches its volumes, and the instance can be started again", buildEC2Command("stop-instances", "--force")
	}
	if markers := veto.ListMarkers(m.Node, m.NodeClaim); len(markers) > 0 {
		rationale = strings.Join(markers, ", and ") + ", so find out why before you run the command; " + rationale
	}
	return rationale, command, nil
}

func (a *Assessor) hasLocalVolume(ctx context.Context, node *corev1.Node, pods []*corev1.Pod) (bool, error) {
	for _, p := range pods {
		volumes, err := volume.ListForPod(ctx, a.env.Cluster, p)
		if err != nil || slices.ContainsFunc(volumes, func(pv *corev1.PersistentVolume) bool { return volume.IsLocal(pv, node) }) {
			return true, err
		}
	}
	return false, nil
}

// suggestFencing returns the fence command for m, or no command if a veto applies. It does not check termination or stop
// protection, because the IAM action that reads them also exposes an instance's user data.
func (a *Assessor) suggestFencing(ctx context.Context, m *Assessment, pods []*corev1.Pod) (rationale, command string, err error) {
	shiftedNodeName, err := a.findShiftedNode(ctx, m.Node)
	if err != nil {
		return "", "", err
	}
	boundVolumes, err := volume.ListBound(ctx, a.env.Cluster, kube.Query{Cached: true})
	if err != nil {
		return "", "", err
	}
	refusal, isVetoed := veto.Find(veto.Target{
		Instance: m.Instance, ClusterName: a.env.Settings.ClusterName, HasNodeClaim: m.NodeClaim != nil,
		Markers: veto.ListMarkers(m.Node, m.NodeClaim), ShiftedNodeName: shiftedNodeName,
		Blockers: &veto.TerminationBlockers{LocalVolumes: volume.ListLocalNames(boundVolumes, m.Node, pods), OptedOutPods: veto.ListOptedOutPods(pods)},
	})
	if isVetoed {
		return "a stop cannot unblock its pods, and fencing would be refused: " + refusal.Message, "", nil
	}
	return "a stop cannot unblock its pods, so the command prints a plan to fence the instance", shell.FormatCommand("nodemedic", "fence", m.Node.Name), nil
}

// findShiftedNode returns the name of a Node in the zone of node that has the zonal shift taint, or "".
func (a *Assessor) findShiftedNode(ctx context.Context, node *corev1.Node) (name string, err error) {
	query := kube.Query{Cached: true}
	if zoneLabel := node.Labels[corev1.LabelTopologyZone]; zoneLabel != "" {
		query.Labels = corev1.LabelTopologyZone + "=" + zoneLabel
	}
	err = a.env.Cluster.Nodes().ForEach(ctx, query, func(other *corev1.Node) {
		if veto.HasZonalShiftTaint(other) && machine.GetZone(other) == machine.GetZone(node) {
			name = other.Name
		}
	})
	return name, err
}
