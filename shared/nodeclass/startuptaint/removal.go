package startuptaint

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ownership"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// stuckTaintThreshold is how long the EBS driver retries the removal of its own taint.
const stuckTaintThreshold = 10 * time.Minute

// getTaintAge returns how long node has had the taint with key, or zero if it has none.
func getTaintAge(node *corev1.Node, key string, now time.Time) time.Duration {
	i := slices.IndexFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
	if i < 0 {
		return 0
	}
	if added := node.Spec.Taints[i].TimeAdded; added != nil {
		return now.Sub(added.Time)
	}
	return now.Sub(node.CreationTimestamp.Time)
}

// isRegisteredOn reports whether node's CSINode lists the driver. It ignores a CSINode owned by an earlier Node of the same
// name.
func (d driver) isRegisteredOn(node *corev1.Node, csiNodes []*storagev1.CSINode) bool {
	return slices.ContainsFunc(csiNodes, func(csi *storagev1.CSINode) bool {
		return csi.Name == node.Name &&
			!slices.ContainsFunc(csi.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "Node" && owner.UID != node.UID }) &&
			slices.ContainsFunc(csi.Spec.Drivers, func(listed storagev1.CSINodeDriver) bool { return listed.Name == d.csiName() })
	})
}

// PlanRemovals plans the requested removal of driverName's taint, or of every driver's if driverName is empty, from the named
// nodes. It reports the nodes that need no write.
func (a *Assessor) PlanRemovals(ctx context.Context, names []string, driverName string) []*Removal {
	selectedDrivers := drivers
	if driverName != "" {
		d, err := parseDriver(driverName)
		if err != nil {
			a.Report(report.Entry{}.WithOutcome(report.Failed, report.BadInput, err.Error()))
			return nil
		}
		selectedDrivers = []driver{d}
	}
	return slices.Concat(parallel.Map(plan.Concurrency, sets.List(sets.New(names...)), func(name string) []*Removal {
		node, entry, err := plan.GetRequestedObject(ctx, a.Cluster.Nodes(), name)
		if err == nil && isAutoModeNode(node) {
			err = plan.Problemf(entry, report.AutoMode, "node %s is managed by EKS Auto Mode", name)
		}
		if err != nil {
			a.ReportError(entry, err)
			return nil
		}
		presentDrivers := slices.DeleteFunc(slices.Clone(selectedDrivers), func(d driver) bool { return !slices.ContainsFunc(node.Spec.Taints, d.ownsTaint) })
		if len(presentDrivers) == 0 {
			a.Report(entry.WithOutcome(report.Skipped, report.NotTainted, "node "+name+" has no matching startup taint"))
		}
		return a.planNodeRemovals(presentDrivers, node, true)
	})...)
}

func (a *Assessor) assessNode(node *corev1.Node) []*Removal {
	if kube.IsIgnored(node) {
		return nil
	}
	a.ReportError(report.Entry{}, a.checkCiliumStuck(node))
	stuckDrivers := slices.DeleteFunc(slices.Clone(drivers), func(d driver) bool { return getTaintAge(node, d.taintKey(), a.Now()) < stuckTaintThreshold })
	return a.planNodeRemovals(stuckDrivers, node, a.Settings.NodeClass.LiftStuckTaints)
}

func (a *Assessor) planNodeRemovals(selectedDrivers []driver, node *corev1.Node, isEnabled bool) (planned []*Removal) {
	for _, d := range selectedDrivers {
		removal, err := a.planRemoval(d, node, isEnabled)
		a.ReportError(report.Entry{Object: a.Cluster.Nodes().Ref(node)}, err)
		if removal != nil {
			planned = append(planned, removal)
		}
	}
	return planned
}

func (a *Assessor) newTaintEntry(node *corev1.Node, key string, age time.Duration) report.Entry {
	return report.Entry{
		Object:   a.Cluster.Nodes().Ref(node),
		Evidence: []string{fmt.Sprintf("node %s has had the taint %s for %s", node.Name, key, age.Round(time.Second))},
	}
}

// buildListPodsCommand returns the kubectl command that lists the pods on node that match label.
func buildListPodsCommand(node *corev1.Node, label string) string {
	return shell.FormatCommand("kubectl", "get", "pods", "-A", "-o", "wide", "-l", label, "--field-selector", "spec.nodeName="+node.Name)
}

// Removal removes a driver's stuck taint from a node.
type Removal struct {
	plan.Change
	Node *corev1.Node

	driver driver
}

// planRemoval plans to remove d's taint from node if isEnabled is set and the driver is registered. Otherwise it returns a
// Problem.
func (a *Assessor) planRemoval(d driver, node *corev1.Node, isEnabled bool) (*Removal, error) {
	age := getTaintAge(node, d.taintKey(), a.Now())
	entry := a.newTaintEntry(node, d.taintKey(), age)
	if age < stuckTaintThreshold {
		return nil, plan.Problemf(entry, report.TooSoon, "the driver has 10 minutes to remove %s, and the taint is only %s old", d.taintKey(), age.Round(time.Second))
	}
	csiNodes, err := a.csiNodes()
	if err != nil {
		return nil, err
	}
	if !d.isRegisteredOn(node, csiNodes) {
		entry.Evidence = append(entry.Evidence, "CSINode "+node.Name+" does not list "+d.csiName())
		entry.Fix = buildListPodsCommand(node, "app="+d.daemonSetName())
		return nil, plan.Problemf(entry, report.DriverNotRegistered,
			"%s has not registered on the node, so its taint cannot be removed: check the node's %s pod", d.csiName(), d.daemonSetName())
	}
	entry.Evidence = append(entry.Evidence, "CSINode "+node.Name+" lists "+d.csiName())
	entry.Fix = plan.FormatCommand("nodepool", "lift-taint", node.Name, "--driver", string(d))
	entry.Diff = "- spec.taints: " + d.taintKey() + "\n"
	if !isEnabled {
		return nil, plan.Problemf(entry, report.StartupTaintStuck, "%s is registered but has not removed its startup taint, so pods cannot be scheduled on the node", d.csiName())
	}
	write := ownership.Write{Changed: []fieldpath.Path{ownership.SpecPath("taints")}}
	entry.Evidence = append(entry.Evidence, ownership.Describe(node, write)...)
	change := plan.Change{
		Entry: entry, Action: report.TaintLifted, Reason: report.StartupTaintLifted,
		Message: "removes the stuck taint " + d.taintKey() + "; no node is replaced",
	}
	return &Removal{Change: change, Node: node, driver: d}, nil
}

// BuildPatch returns the patch for the latest version of the node, or nil if its taint is no longer stuck.
func (l *Removal) BuildPatch(node *corev1.Node, now time.Time) *kube.Patch {
	if getTaintAge(node, l.driver.taintKey(), now) < stuckTaintThreshold {
		return nil
	}
	trimmed := slices.DeleteFunc(slices.Clone(node.Spec.Taints), l.driver.ownsTaint)
	return &kube.Patch{Spec: fmt.Appendf(nil, `{"taints":%s}`, kube.MustMarshalJSON(trimmed))}
}
