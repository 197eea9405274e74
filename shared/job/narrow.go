package job

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// objectKey identifies an object by kind and name only, since entries may omit the API version and the UID.
type objectKey struct{ kind, name string }

func newInstanceKey(id instance.ID) objectKey { return objectKey{"Instance", string(id)} }

// diagnoseNamedMachines handles a doctor request that names Nodes or instances. It diagnoses the whole cluster, because
// some findings depend on the other nodes, and reports only the entries that refer to the named machines.
func diagnoseNamedMachines(ctx context.Context, env Env, request event.Request, diagnose Handler) {
	selected, unmatchedIDs, err := resolveMachineKeys(ctx, env, request)
	if err != nil {
		env.Report(report.Entry{}.WithError(err))
		return
	}
	var mu sync.Mutex
	filteredEnv := env
	filteredEnv.Report = func(entries ...report.Entry) {
		mu.Lock()
		defer mu.Unlock()
		for _, entry := range entries {
			if keys := listEntryKeys(entry); selected.HasAny(keys...) || isClusterWide(entry) {
				unmatchedIDs = slices.DeleteFunc(unmatchedIDs, func(id instance.ID) bool { return slices.Contains(keys, newInstanceKey(id)) })
				env.Report(entry)
			}
		}
	}
	diagnose(ctx, filteredEnv, event.Request{Action: request.Action})
	for _, id := range unmatchedIDs {
		env.Report(report.Entry{Instance: id}.WithOutcome(report.Failed, report.NoNode, "no Node of this cluster runs on instance "+string(id)))
	}
}

// resolveMachineKeys returns the keys of the Node, the NodeClaim and the instance of each machine that request names,
// and the requested instance IDs that no Node has.
func resolveMachineKeys(ctx context.Context, env Env, request event.Request) (selected sets.Set[objectKey], unmatchedIDs []instance.ID, err error) {
	requested, withoutNode := sets.New[objectKey](), sets.New(request.InstanceIDs...)
	for _, id := range request.InstanceIDs {
		requested.Insert(newInstanceKey(id))
	}
	for _, name := range request.Nodes { // the name of a NodeClaim that has no Node is also accepted
		requested.Insert(objectKey{"Node", name}, objectKey{"NodeClaim", name})
	}
	selected = requested.Clone()
	err = env.Cluster.Nodes().ForEach(ctx, kube.Query{Cached: true}, func(node *corev1.Node) {
		provider, _ := instance.ParseProviderID(node.Spec.ProviderID)
		keys := []objectKey{{"Node", node.Name}, newInstanceKey(provider.ID), {"NodeClaim", karpenter.GetOwnerNodeClaimName(node)}}
		if requested.HasAny(keys...) {
			selected.Insert(slices.DeleteFunc(keys, func(key objectKey) bool { return key.name == "" })...)
			withoutNode.Delete(provider.ID)
		}
	})
	return selected, sets.List(withoutNode), err
}

// listEntryKeys returns the keys of entry.Object, entry.Instance and entry.Related.
func listEntryKeys(entry report.Entry) []objectKey {
	keys := []objectKey{{entry.Object.Kind, entry.Object.Name}, newInstanceKey(entry.Instance)}
	for _, object := range entry.Related {
		keys = append(keys, objectKey{object.Kind, object.Name})
	}
	return keys
}

// isClusterWide reports whether entry applies to every node: a failure that leaves the diagnosis incomplete,
// or a critical finding whose subject is not a machine.
func isClusterWide(entry report.Entry) bool {
	if entry.Instance != "" || entry.Object.Kind == "Node" || entry.Object.Kind == "NodeClaim" {
		return false
	}
	return entry.Outcome == report.Failed || entry.Outcome == report.Finding && entry.Reason.Definition().Severity == report.Critical
}
