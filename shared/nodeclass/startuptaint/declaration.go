package startuptaint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ownership"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// undeclaredTaints are the taints with one key that a NodePool does not declare.
type undeclaredTaints struct {
	pool     *karpenter.NodePool
	class    karpenter.ClassSpec
	missing  []corev1.Taint
	evidence []string        // shows that the pool's nodes get the taint
	nodeRefs []report.Object // the pool's nodes that have it
}

// findUndeclaredTaints compares taints by key and effect, as Karpenter does. A duplicate pair would make the NodePool not
// Ready.
func findUndeclaredTaints(key string, pool *karpenter.NodePool, class karpenter.ClassSpec, taintedNodes []*corev1.Node) undeclaredTaints {
	undeclared := undeclaredTaints{pool: pool, class: class}
	declared := slices.Concat(pool.Spec.Template.Spec.Taints, pool.Spec.Template.Spec.StartupTaints)
	hasKey := func(taint corev1.Taint) bool { return taint.Key == key }
	var nodeNames []string
	for _, node := range taintedNodes {
		for _, taint := range node.Spec.Taints {
			if node.Labels[karpenter.NodePoolLabel] != pool.Name || !hasKey(taint) || containsTaint(declared, taint) {
				continue
			}
			nodeNames = append(nodeNames, node.Name)
			undeclared.nodeRefs = append(undeclared.nodeRefs, report.Object{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: string(node.UID)})
			if !containsTaint(undeclared.missing, taint) {
				undeclared.missing = append(undeclared.missing, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
			}
		}
	}
	if len(nodeNames) > 0 {
		undeclared.evidence = []string{fmt.Sprintf("%s is on %s: %s", undeclared.missing[0].ToString(), report.FormatCount(len(nodeNames), "node"), report.JoinTruncated(nodeNames, 5))}
	} else if !slices.ContainsFunc(declared, hasKey) {
		undeclared.missing = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoExecute}}
		// A healthy node has the taint for only seconds, which a scheduled run would rarely observe, so userData is checked too.
		if strings.Contains(class.UserData(), key) {
			undeclared.evidence = []string{fmt.Sprintf("the userData of EC2NodeClass %s contains the taint's key", pool.ClassName())}
		}
	}
	return undeclared
}

func (undeclared undeclaredTaints) formatDiff() (lines string) {
	for _, taint := range undeclared.missing {
		lines += "+ spec.template.spec.startupTaints: " + taint.ToString() + "\n"
	}
	return lines
}

func containsTaint(taints []corev1.Taint, taint corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
}

// getClassSpec returns the spec of a pool's class, which is nil if the class does not exist.
func (a *Assessor) getClassSpec(pool *karpenter.NodePool) (karpenter.ClassSpec, error) {
	classes, err := a.Classes()
	for _, class := range classes {
		if class.Name == pool.ClassName() {
			return class.Spec, nil
		}
	}
	return nil, cmp.Or(err, a.GetClassDecodeError(pool.ClassName()))
}

// PlanDeclaration plans the requested declaration of driverName's taint on poolName. If no write is needed or allowed, it
// reports the reason and returns nil.
func (a *Assessor) PlanDeclaration(ctx context.Context, poolName, driverName string) *Declaration {
	d, err := parseDriver(cmp.Or(driverName, "ebs"))
	if err != nil {
		a.Report(report.Entry{}.WithOutcome(report.Failed, report.BadInput, err.Error()))
		return nil
	}
	pool, entry, err := plan.GetRequestedObject(ctx, karpenter.NodePools(a.Cluster), poolName)
	var declaration *Declaration
	if err == nil {
		declaration, err = a.planRequestedDeclaration(ctx, d, pool)
	}
	a.ReportError(entry, err)
	return declaration
}

func (a *Assessor) planRequestedDeclaration(ctx context.Context, d driver, pool *karpenter.NodePool) (*Declaration, error) {
	entry := a.NewPoolEntry(pool)
	if pool.ClassName() == "" {
		return nil, plan.Problemf(entry, report.AutoMode, "NodePool %s does not use an EC2NodeClass: EKS Auto Mode manages its own storage drivers", pool.Name)
	}
	class, classErr := a.getClassSpec(pool)
	taintedNodes, err := a.listTaintedNodes(ctx, karpenter.NodePoolLabel+"="+pool.Name)
	if err := cmp.Or(classErr, err); err != nil {
		return nil, err
	}
	undeclared := findUndeclaredTaints(d.taintKey(), pool, class, taintedNodes)
	if len(undeclared.missing) == 0 {
		a.Report(entry.WithOutcome(report.Skipped, report.AlreadyDeclared, "NodePool "+pool.Name+" already declares "+d.taintKey()))
		return nil, nil
	}
	return a.planUndeclaredTaints(d, undeclared, true)
}

func (a *Assessor) assessPool(pool *karpenter.NodePool, taintedNodes []*corev1.Node) (planned []*Declaration) {
	if pool.ClassName() == "" || pool.DeletionTimestamp != nil || kube.IsIgnored(pool) {
		return nil
	}
	class, err := a.getClassSpec(pool)
	if err != nil {
		return nil // the class assessment reports this error
	}
	a.ReportError(a.NewPoolEntry(pool), a.checkCiliumDeclared(pool, class, taintedNodes))
	for _, d := range drivers {
		undeclared := findUndeclaredTaints(d.taintKey(), pool, class, taintedNodes)
		isOptedIn := pool.Labels[d.optInLabel()] == "true"
		if len(undeclared.missing) == 0 || len(undeclared.evidence) == 0 && !isOptedIn {
			continue
		}
		if isOptedIn {
			undeclared.evidence = append(undeclared.evidence, "the pool is labelled "+d.optInLabel()+"=true")
		}
		// Adding the taint again would conflict with the NodePool's other manager, and replace every node on each cycle.
		added, reverted := pool.Annotations[d.addedAnnotation()]
		if reverted {
			undeclared.evidence = append(undeclared.evidence, fmt.Sprintf("nodemedic declared the taint at %.40s and another client removed it: declare it in the NodePool's manifest", added))
		}
		declaration, err := a.planUndeclaredTaints(d, undeclared, isOptedIn && !reverted)
		a.ReportError(a.NewPoolEntry(pool), err)
		if declaration != nil {
			planned = append(planned, declaration)
		}
	}
	return planned
}

// Declaration adds a driver's taint to a pool's startupTaints.
type Declaration struct {
	plan.Change
	Pool *karpenter.NodePool

	driver     driver
	undeclared undeclaredTaints
	daemonSets []*appsv1.DaemonSet
}

// planUndeclaredTaints plans to declare the missing taints if isEnabled is set and the driver is schedulable. Otherwise it
// returns a Problem that includes the cost.
func (a *Assessor) planUndeclaredTaints(d driver, undeclared undeclaredTaints, isEnabled bool) (*Declaration, error) {
	nodeClaims, claimsErr := a.NodeClaims()
	daemonSets, err := a.daemonSets()
	if err := cmp.Or(claimsErr, err); err != nil {
		return nil, err
	}
	// startupTaints are in the NodePool hash, so every NodeClaim drifts.
	cost := nodeClaims.FilterByPool(undeclared.pool.Name).ComputeCost()
	entry := a.NewPoolEntry(undeclared.pool)
	entry.Evidence, entry.Replaces = undeclared.evidence, cost.Replacements
	entry.Fix = plan.FormatCommand("nodepool", "taint", undeclared.pool.Name, "--driver", string(d))
	entry.Diff, entry.Related = undeclared.formatDiff(), undeclared.nodeRefs
	key := d.taintKey()
	if err := d.checkSchedulable(daemonSets, undeclared.pool, undeclared.class.OS(), undeclared.missing); err != nil {
		entry.Fix = shell.FormatCommand("kubectl", "get", "daemonsets", "-A", "-o", "wide", "--field-selector", "metadata.name="+d.daemonSetName())
		return nil, plan.Problemf(entry, report.DriverWouldNotRun,
			"the startup taint %s cannot be declared until the driver is schedulable on the NodePool, or no new node would initialize: %v", key, err)
	}
	if !isEnabled {
		return nil, plan.Problemf(entry, report.StartupTaintUndeclared,
			"the NodePool does not declare the startup taint %s, so Karpenter launches duplicate nodes; when it is declared, %s", key, cost)
	}
	write := ownership.Write{Changed: []fieldpath.Path{ownership.SpecPath("template", "spec", "startupTaints")}}
	entry.Evidence = append(entry.Evidence, ownership.Describe(undeclared.pool, write)...)
	change := plan.Change{
		Entry: entry, Action: report.PoolPatched, Reason: report.StartupTaintDeclared,
		Message: fmt.Sprintf("declares the startup taint %s; %s", key, cost),
	}
	return &Declaration{Change: change, Pool: undeclared.pool, driver: d, undeclared: undeclared, daemonSets: daemonSets}, nil
}

// CheckPreconditions returns an error if the taint must not be added to latest, a newer version of the NodePool.
func (d *Declaration) CheckPreconditions(latest *karpenter.NodePool) error {
	if latest.ClassName() != d.Pool.ClassName() {
		return errors.New("the nodeClassRef of NodePool " + latest.Name + " changed after the write was planned: retry")
	}
	return d.driver.checkSchedulable(d.daemonSets, latest, d.undeclared.class.OS(), d.undeclared.missing)
}

// BuildPatch returns the patch for the latest version of the pool, or nil if it has the taint.
func (d *Declaration) BuildPatch(pool *karpenter.NodePool, now time.Time) *kube.Patch {
	template := pool.Spec.Template.Spec
	added := slices.DeleteFunc(slices.Clone(d.undeclared.missing), func(t corev1.Taint) bool {
		return containsTaint(template.Taints, t) || containsTaint(template.StartupTaints, t)
	})
	if len(added) == 0 {
		return nil
	}
	return &kube.Patch{
		Metadata: kube.MetadataPatch{Annotations: map[string]*string{d.driver.addedAnnotation(): new(now.UTC().Format(time.RFC3339))}},
		Spec:     fmt.Appendf(nil, `{"template":{"spec":{"startupTaints":%s}}}`, kube.MustMarshalJSON(slices.Concat(template.StartupTaints, added))),
	}
}
