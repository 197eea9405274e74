package drain

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/drain/eviction"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
)

// needsExclusion reports whether the drain must still exclude the Node from load balancers. A voluntary drain does so
// only with LOAD_BALANCER_HOLD, since `kubectl uncordon` does not remove the label.
func (d *drain) needsExclusion() bool {
	_, isExcluded := d.node.Object.Labels[corev1.LabelNodeExcludeBalancers]
	isRequired := d.getPolicy().IsForced || d.Settings.Drainer.LoadBalancerHold > 0
	return isRequired && !isExcluded && d.cordonErr == nil && !d.isCordonOnly() && !d.isQueued()
}

// excludeFromLoadBalancers sets the exclusion label that beginDrain had to defer.
func (d *drain) excludeFromLoadBalancers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, cordonTimeout)
	defer cancel()
	err := d.node.Patch(ctx, func(node *corev1.Node) *kube.Patch {
		causes := d.causes.listActive(state.GetRecord(node))
		if !node.Spec.Unschedulable || !cordon.IsDraining(node) || len(causes) == 0 {
			return nil
		}
		cordonRecord, record := trigger.GetTraits(causes[0]).Cordon, state.GetRecord(node)
		cordonRecord.At, record.ExcludedAt = d.Now(), d.Now().UTC().Truncate(time.Second)
		if patch := cordon.Apply(cordonRecord)(node); patch != nil {
			return addRecordToPatch(patch, node, record)
		}
		return nil
	})
	if kube.IsRejected(err) { // any other error is retried in the next reconcile
		d.cordonErr = err
	}
}

// hasLastLocalEndpoint reports whether pods include the last ready endpoints of a Service with externalTrafficPolicy
// Local. Only this node passes that Service's health check, so its load balancer would be left with no target.
func (d *drain) hasLastLocalEndpoint(ctx context.Context, pods []*corev1.Pod) bool {
	ctx, cancel := context.WithTimeout(ctx, eviction.SlowRequestTimeout)
	defer cancel()
	checkedServices := sets.New[types.UID]()
	for _, p := range pods {
		if !pod.IsServing(p) || len(p.Labels) == 0 || d.evictor.GetResult(p).IsAccepted {
			continue
		}
		services, err := d.Reader.ListServices(ctx, p.Namespace)
		if err != nil {
			return !kube.IsPermanent(err)
		}
		for _, service := range services {
			if service.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal || !pod.IsSelectedByService(p, service) || checkedServices.Has(service.UID) {
				continue
			}
			if checkedServices.Insert(service.UID); !d.hasOtherTarget(ctx, service) {
				return true
			}
		}
	}
	return false
}

// hasOtherTarget reports whether service has a ready pod on a node that is not draining. A pod that became ready during
// the drain counts after SURGE_OVERLAP, when its node has passed the load balancer's health check.
func (d *drain) hasOtherTarget(ctx context.Context, service *corev1.Service) bool {
	drainingNodes, err := d.Reader.ListDrainingNodes(ctx)
	if err != nil {
		return false
	}
	endpoints, _ := d.Cluster.Pods().InNamespace(service.Namespace).List(ctx, kube.Query{Labels: labels.Set(service.Spec.Selector).String()})
	startTime := d.getStartTime().Truncate(time.Second)
	return slices.ContainsFunc(endpoints, func(p *corev1.Pod) bool {
		isRegistered := pod.GetCondition(p, corev1.PodReady).LastTransitionTime.Time.Before(startTime) || pod.IsReadyFor(p, d.Settings.Drainer.SurgeOverlap, d.Now())
		return pod.IsServing(p) && isRegistered && p.Spec.NodeName != d.Node.Name && !drainingNodes.Has(p.Spec.NodeName)
	})
}

// getLoadBalancerHoldEnd returns when LOAD_BALANCER_HOLD ends, or zero if it is not set or has ended.
func (d *drain) getLoadBalancerHoldEnd() time.Time {
	startTime, duration := d.getStartTime(), d.Settings.Drainer.LoadBalancerHold
	if excludedAt := d.getRecord().ExcludedAt; excludedAt.After(startTime) {
		startTime = excludedAt
	}
	if endTime := startTime.Add(duration); duration > 0 && d.Now().Before(endTime) {
		return endTime
	}
	return time.Time{}
}
