package machine

import (
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/shared/util/ref"
)

// Load reads the candidates, follows the references between Nodes and NodeClaims in both directions, and groups the
// objects by instance.
func Load(ctx context.Context, c *kube.Client, candidates Candidates) SearchResult {
	return runLoader(ctx, c, candidates).result
}

func runLoader(ctx context.Context, c *kube.Client, candidates Candidates) *loader {
	l := &loader{client: c, nodes: readCache[*corev1.Node]{}, nodeClaims: readCache[*karpenter.NodeClaim]{}}
	l.byInstanceID, l.byNodeName = map[instance.ID]*Machine{}, map[string]*Machine{}
	l.readObjects(ctx, candidates)
	l.groupNodes()
	l.groupNodeClaims()
	l.groupOrphanedVolumes(candidates.OrphanedVolumes)
	// Without a Node, a machine's objects cannot be enumerated. Any object whose read failed may belong to it, and may
	// have the opt-out label.
	l.result.Machines = slices.DeleteFunc(l.result.Machines, func(m *Machine) bool { return m.Node == nil && len(l.result.ReadErrors) > 0 })
	return l
}

type loader struct {
	client     *kube.Client
	nodes      readCache[*corev1.Node]
	nodeClaims readCache[*karpenter.NodeClaim]

	result       SearchResult
	byInstanceID map[instance.ID]*Machine
	byNodeName   map[string]*Machine
}

type readResult[P any] struct {
	object P // nil if the object does not exist
	err    error
}

type readCache[P any] map[string]readResult[P]

// fetchMissing reads the valid names that are not in the cache, stores the results and returns them.
func (r readCache[P]) fetchMissing(ctx context.Context, names []string, get func(context.Context, string) (P, error)) []readResult[P] {
	names = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool {
		_, isCached := r[name]
		return isCached || !IsValidName(name)
	})
	results := parallel.Map(parallel.Unlimited, names, func(name string) readResult[P] {
		object, err := get(ctx, name)
		return readResult[P]{object, err}
	})
	for i, name := range names {
		r[name] = results[i]
	}
	return results
}

func (l *loader) readObjects(ctx context.Context, candidates Candidates) {
	nodeNames, nodeClaimNames := slices.Clone(candidates.NodeNames), candidates.NodeClaimNames
	for _, orphaned := range candidates.OrphanedVolumes {
		nodeNames = append(nodeNames, orphaned.NodeName)
	}
	for len(nodeNames)+len(nodeClaimNames) > 0 {
		var nodeClaims []readResult[*karpenter.NodeClaim]
		var group sync.WaitGroup
		group.Go(func() {
			nodeClaims = l.nodeClaims.fetchMissing(ctx, nodeClaimNames, karpenter.NodeClaims(l.client).Get)
		})
		nodes := l.nodes.fetchMissing(ctx, nodeNames, l.getNode)
		group.Wait()
		nodeNames, nodeClaimNames = nil, nil
		for _, node := range nodes {
			if node.object != nil {
				nodeClaimNames = append(nodeClaimNames, karpenter.GetOwnerNodeClaimName(node.object))
			}
		}
		for _, nodeClaim := range nodeClaims {
			if nodeClaim.object != nil {
				nodeNames = append(nodeNames, nodeClaim.object.Status.NodeName)
			}
		}
	}
}

func (l *loader) getNode(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := l.client.Nodes().Get(ctx, name)
	if node != nil {
		node.Status.Images = nil // most of a Node's size; a mass termination loads thousands of Nodes
	}
	return node, err
}

func (l *loader) groupNodes() {
	for _, name := range slices.Sorted(maps.Keys(l.nodes)) {
		node, err := l.nodes[name].object, l.nodes[name].err
		if err != nil {
			l.result.ReadErrors = append(l.result.ReadErrors, ReadError{ref.Object{Kind: "Node", Name: name}, err})
		}
		if node == nil {
			continue
		}
		if parsed, ok := l.parseProviderID(l.client.Nodes().Ref(node), node.Spec.ProviderID); ok {
			l.byNodeName[name] = &Machine{ProviderID: parsed, Object: l.client.Nodes().Ref(node), Node: node}
			l.addMachine(l.byNodeName[name])
			l.byNodeName[name].NodeClaimErr = l.nodeClaims[karpenter.GetOwnerNodeClaimName(node)].err
		}
	}
}

func (l *loader) groupNodeClaims() {
	owners := map[string]*corev1.Node{}
	for _, node := range l.nodes {
		if node.object != nil {
			owners[karpenter.GetOwnerNodeClaimName(node.object)] = node.object
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.nodeClaims)) {
		nodeClaim, err := l.nodeClaims[name].object, l.nodeClaims[name].err
		if err != nil {
			l.result.ReadErrors = append(l.result.ReadErrors, ReadError{ref.Object{Kind: "NodeClaim", Name: name}, err})
		}
		if nodeClaim == nil {
			continue
		}
		object := karpenter.NodeClaims(l.client).Ref(nodeClaim)
		parsed, ok := l.parseProviderID(object, nodeClaim.Status.ProviderID)
		if !ok {
			continue
		}
		// An instance that registered under two names is two machines, and the NodeClaim belongs to the Node that it owns.
		owned, existing := owners[name], l.byInstanceID[parsed.ID]
		if owned != nil {
			existing = l.byNodeName[owned.Name]
		}
		switch {
		case owned != nil && !hasInstanceID(owned, parsed.ID):
			l.result.OwnerMismatches = append(l.result.OwnerMismatches, OwnerMismatch{NodeClaim: object, Instance: parsed.ID, NodeName: owned.Name})
		case owned == nil && existing != nil && l.nodes[nodeClaim.Status.NodeName].err != nil:
			// The NodeClaim may belong to the Node whose read failed, instead of this machine's Node.
			existing.NodeClaimErr = l.nodes[nodeClaim.Status.NodeName].err
		case existing != nil && existing.NodeClaim == nil:
			existing.NodeClaim = nodeClaim
		default:
			l.addMachine(&Machine{ProviderID: parsed, Object: object, NodeClaim: nodeClaim})
		}
	}
}

func (l *loader) groupOrphanedVolumes(volumes []OrphanedVolumes) {
	for _, orphaned := range volumes {
		if node := l.nodes[orphaned.NodeName]; node.object != nil || node.err != nil {
			continue
		}
		existing := l.byInstanceID[orphaned.Instance]
		if existing == nil {
			existing = &Machine{ProviderID: instance.ProviderID{ID: orphaned.Instance}}
			l.addMachine(existing)
		}
		if existing.Node == nil {
			existing.OrphanedVolumes = orphaned.mergeWith(existing.OrphanedVolumes)
			existing.Object = ref.Object{APIVersion: "v1", Kind: "Node", Name: existing.OrphanedVolumes.NodeName}
		}
	}
}

func (l *loader) parseProviderID(object ref.Object, providerID string) (instance.ProviderID, bool) {
	parsed, ok := instance.ParseProviderID(providerID)
	if !ok {
		l.result.NotEC2 = append(l.result.NotEC2, object)
	}
	return parsed, ok
}

func (l *loader) addMachine(m *Machine) {
	l.result.Machines = append(l.result.Machines, m)
	if l.byInstanceID[m.ID] == nil {
		l.byInstanceID[m.ID] = m
	}
}

// hasInstanceID reports whether the Node's providerID references instance id.
func hasInstanceID(node *corev1.Node, id instance.ID) bool {
	parsed, ok := instance.ParseProviderID(node.Spec.ProviderID)
	return ok && parsed.ID == id
}
