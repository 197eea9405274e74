package startuptaint

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
)

// checkSchedulable returns an error unless one of the driver's DaemonSets is schedulable on every node that pool can launch
// with the added taints. A node without the driver never initializes, and Karpenter has no timeout for that.
func (d driver) checkSchedulable(daemonSets []*appsv1.DaemonSet, pool *karpenter.NodePool, os string, added []corev1.Taint) error {
	template := pool.Spec.Template.Spec
	// Other startup taints are removed independently, but two CSI drivers could deadlock on each other's taints.
	taints := slices.Concat(added, template.Taints, slices.DeleteFunc(slices.Clone(template.StartupTaints), func(t corev1.Taint) bool { return !isStartupTaint(t) }))
	var reasons []string
	for _, daemonSet := range daemonSets {
		pod := daemonSet.Spec.Template
		if daemonSet.DeletionTimestamp != nil || !strings.Contains(daemonSet.Name, d.daemonSetName()) && pod.Labels["app"] != d.daemonSetName() {
			continue
		}
		err := errors.Join(checkTolerations(pod.Spec, taints), checkNodeAffinity(pod.Spec, listPossibleLabels(pool, os)))
		if err == nil {
			return nil
		}
		reasons = append(reasons, fmt.Sprintf("DaemonSet %s %s", kube.NamespacedName(daemonSet), strings.ReplaceAll(err.Error(), "\n", ", and ")))
	}
	if len(reasons) == 0 {
		return fmt.Errorf("the cluster has no %s DaemonSet", d.daemonSetName())
	}
	return errors.New(strings.Join(reasons, "; "))
}

func checkTolerations(pod corev1.PodSpec, taints []corev1.Taint) error {
	isEnforced := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	const enableComparisonOperators = false // the cluster's feature gate is unknown, so Gt and Lt tolerations do not count
	if taint, found := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), taints, pod.Tolerations, isEnforced, enableComparisonOperators); found {
		return fmt.Errorf("does not tolerate %s", taint.ToString())
	}
	return nil
}

// listPossibleLabels returns the possible values of each node label that pool constrains.
func listPossibleLabels(pool *karpenter.NodePool, os string) map[string][]string {
	possible := map[string][]string{
		karpenter.NodePoolLabel: {pool.Name}, karpenter.ClassGroup + "/ec2nodeclass": {pool.ClassName()}, corev1.LabelArchStable: {"amd64", "arm64"},
	}
	for _, requirement := range pool.Requirements() {
		if requirement.Operator == corev1.NodeSelectorOpIn {
			possible[requirement.Key] = requirement.Values
		}
	}
	possible[corev1.LabelOSStable] = []string{os}
	return possible
}

func checkNodeAffinity(pod corev1.PodSpec, possible map[string][]string) error {
	for key, value := range pod.NodeSelector {
		if !isRequirementGuaranteed(corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}, possible) {
			return fmt.Errorf("needs the label %s=%s, which the pool does not guarantee", key, value)
		}
	}
	if pod.Affinity == nil || pod.Affinity.NodeAffinity == nil || pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	for _, term := range pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		isUnmet := func(r corev1.NodeSelectorRequirement) bool { return !isRequirementGuaranteed(r, possible) }
		if len(term.MatchFields) == 0 && len(term.MatchExpressions) > 0 && !slices.ContainsFunc(term.MatchExpressions, isUnmet) {
			return nil
		}
	}
	return errors.New("has a node affinity that the pool does not guarantee")
}

// isRequirementGuaranteed reports whether every possible value satisfies r. An unconstrained label is treated as absent.
func isRequirementGuaranteed(r corev1.NodeSelectorRequirement, possible map[string][]string) bool {
	matchesLabels := func(labels map[string]string) bool {
		matches, _ := karpenter.MatchesLabels(r, labels) // an invalid requirement matches no node
		return matches
	}
	if len(possible[r.Key]) == 0 {
		return matchesLabels(nil)
	}
	return !slices.ContainsFunc(possible[r.Key], func(value string) bool { return !matchesLabels(map[string]string{r.Key: value}) })
}
