package job

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// nameLookupConcurrency is the maximum number of concurrent name lookups.
const nameLookupConcurrency = 32

// resolveNames replaces the label selector and the NodeClaim names in request with Node names and instance IDs. It returns
// false if request had targets and none remain, because a request without targets may apply to the whole cluster.
func resolveNames(ctx context.Context, env Env, request event.Request) (event.Request, bool) {
	switch {
	case request.Selector != "":
		request.Nodes, request.Selector = selectNodes(ctx, env, request.Selector), ""
	case len(request.Nodes) > 0:
		resolved := parallel.Map(nameLookupConcurrency, request.Nodes, func(name string) resolvedName { return lookUpName(ctx, env, request.Action, name) })
		request.Nodes, request.InstanceIDs = nil, slices.Clone(request.InstanceIDs)
		for _, item := range resolved {
			if item.node != "" && !slices.Contains(request.Nodes, item.node) {
				request.Nodes = append(request.Nodes, item.node)
			}
			if item.instance != "" {
				request.InstanceIDs = append(request.InstanceIDs, item.instance)
			}
		}
	default:
		return request, true
	}
	return request, len(request.Nodes)+len(request.InstanceIDs) > 0
}

func selectNodes(ctx context.Context, env Env, selector string) []string {
	var names []string
	err := env.Cluster.Nodes().ForEachMetadata(ctx, kube.Query{Labels: selector}, func(node *metav1.PartialObjectMetadata) { names = append(names, node.Name) })
	if err != nil {
		env.Report(report.Entry{}.WithError(err))
		return nil
	}
	if len(names) == 0 {
		env.Report(report.Entry{}.WithOutcome(report.Skipped, report.NoMatch, fmt.Sprintf("no Node matches the selector %.200q", selector)))
	}
	return names
}

// resolvedName is the Node or instance that a name refers to. If both fields are empty, a failure has been reported.
type resolvedName struct {
	node     string
	instance instance.ID
}

// lookUpName resolves name. After an API error it returns name unchanged: the job then gets the same error, and reports it.
func lookUpName(ctx context.Context, env Env, action event.Action, name string) resolvedName {
	if node, err := env.Cluster.Nodes().Get(ctx, name); node != nil || err != nil {
		return resolvedName{node: name}
	}
	nodeClaim, err := karpenter.NodeClaims(env.Cluster).Get(ctx, name)
	// An unattended caller may repeat a request that already succeeded. For an attended caller, a missing Node is more
	// likely a typo.
	if err == nil && nodeClaim == nil && (env.Mode.Attended || action == event.Doctor) {
		env.Report(report.Entry{Object: report.Object{Kind: "Node", Name: name}}.WithOutcome(report.Failed, report.NoNode, "there is no such Node"))
		return resolvedName{}
	}
	if nodeClaim == nil {
		return resolvedName{node: name}
	}
	provider, launched := instance.ParseProviderID(nodeClaim.Status.ProviderID)
	switch {
	case launched && action != event.LiftTaint:
		return resolvedName{instance: provider.ID}
	case launched && hasMatchingNode(ctx, env, nodeClaim):
		return resolvedName{node: nodeClaim.Status.NodeName}
	}
	return resolvedName{node: name}
}

// hasMatchingNode reports whether status.nodeName of nodeClaim refers to a Node with the same provider ID. The name can be
// stale, and another instance may have reused it.
func hasMatchingNode(ctx context.Context, env Env, nodeClaim *karpenter.NodeClaim) bool {
	var node *corev1.Node
	if nodeClaim.Status.NodeName != "" {
		node, _ = env.Cluster.Nodes().Get(ctx, nodeClaim.Status.NodeName)
	}
	return node != nil && node.Spec.ProviderID == nodeClaim.Status.ProviderID
}
