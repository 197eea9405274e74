package machine

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/util/ref"
)

// snapshotInstanceThreshold is the instance count above which one Snapshot is cheaper than reading each instance's name
// hints, as in a long replay.
const snapshotInstanceThreshold = 100

// Find returns the machines of ids, which are expected to be live nodes. instances has their EC2 descriptions, and may be
// empty. If the name hints in those descriptions match nothing, every Node is listed.
func Find(ctx context.Context, c *kube.Client, ids []instance.ID, instances map[instance.ID]instance.Instance) SearchResult {
	s := search{cluster: c, missing: sets.New(ids...)}
	s.searchByHints(ctx, instances, func(candidates Candidates) Candidates { return candidates })
	s.loadCandidates(ctx, func() (Candidates, error) { return s.scanAllNodes(ctx) })
	return s.buildResult()
}

// FindRemainingObjects returns the Nodes, NodeClaims and attached volumes of ids, which are expected to be terminated or
// stopped. If the name hints match nothing, a Snapshot supplies further candidates.
func FindRemainingObjects(ctx context.Context, c *kube.Client, now func() time.Time, ids []instance.ID, instances map[instance.ID]instance.Instance) SearchResult {
	s := search{cluster: c, missing: sets.New(ids...)}
	takeSnapshot := sync.OnceValues(func() (*Snapshot, error) { return TakeSnapshot(ctx, c, now) })
	filter := func(candidates Candidates) Candidates { return candidates }
	if len(ids) > snapshotInstanceThreshold {
		if snapshot, err := takeSnapshot(); err == nil && snapshot.NodeClaimsErr == nil {
			filter = snapshot.filterExisting
		}
	}
	s.searchByHints(ctx, instances, filter)
	s.loadCandidates(ctx, func() (Candidates, error) {
		snapshot, err := takeSnapshot()
		if err != nil {
			return Candidates{}, err
		}
		s.nodeClaimListErr = snapshot.NodeClaimsErr
		return snapshot.listCandidatesFor(s.missing, s.nodeClaimNames), nil
	})
	s.usedSnapshot = true
	return s.buildResult()
}

// FindByNodeNames returns only the machines of the Nodes in names. unknown lists the names for which no Node exists.
func FindByNodeNames(ctx context.Context, c *kube.Client, names []string) (found SearchResult, unknown []ref.Object) {
	l := runLoader(ctx, c, Candidates{NodeNames: names})
	found = l.result
	found.Machines = slices.DeleteFunc(found.Machines, func(m *Machine) bool { return m.Node == nil || !slices.Contains(names, m.Node.Name) })
	for _, name := range names {
		if result := l.nodes[name]; result.object == nil && result.err == nil {
			unknown = append(unknown, ref.Object{Kind: "Node", Name: name})
		}
	}
	return found, unknown
}

// search loads successive sets of candidates until each instance has a Node or no candidates remain.
type search struct {
	cluster *kube.Client
	missing sets.Set[instance.ID] // instances for which no Node has been found
	result  SearchResult          // contains only machines that have a Node
	// nodeless has the machines without a Node from the latest candidates. They are returned only if usedSnapshot is set,
	// because only a Snapshot shows that no Node references their instances.
	nodeless         []*Machine
	nodeClaimNames   []string // NodeClaims that were found without a Node
	usedSnapshot     bool
	nodeClaimListErr error // the Snapshot's error in listing NodeClaims
}

// searchByHints loads the names in the instances' EC2 descriptions, and then the instance IDs as Node names. Hints are
// unreliable: the private DNS name is cleared at termination, and Karpenter's tags are set only after registration and can
// be overridden.
func (s *search) searchByHints(ctx context.Context, instances map[instance.ID]instance.Instance, filter func(Candidates) Candidates) {
	s.loadCandidates(ctx, func() (Candidates, error) {
		var candidates Candidates
		for id := range s.missing {
			candidates.NodeNames = append(candidates.NodeNames, instances[id].PrivateDNSName, instances[id].Tags["Name"])
			candidates.NodeClaimNames = append(candidates.NodeClaimNames, instances[id].Tags[karpenter.NodeClaimTag])
		}
		return filter(candidates), nil
	})
	s.loadCandidates(ctx, func() (Candidates, error) {
		var candidates Candidates
		for id := range s.missing {
			candidates.NodeNames = append(candidates.NodeNames, string(id))
		}
		return filter(candidates), nil
	})
}

func (s *search) scanAllNodes(ctx context.Context) (Candidates, error) {
	var candidates Candidates
	err := s.cluster.Nodes().ForEach(ctx, kube.Query{Cached: true}, func(node *corev1.Node) {
		if parsed, ok := instance.ParseProviderID(node.Spec.ProviderID); ok && s.missing.Has(parsed.ID) {
			candidates.NodeNames = append(candidates.NodeNames, node.Name)
		}
	})
	return candidates, err
}

// loadCandidates loads the candidate objects and records those of the missing instances. It does nothing if no instance is
// missing.
func (s *search) loadCandidates(ctx context.Context, candidates func() (Candidates, error)) {
	if s.missing.Len() == 0 {
		return
	}
	next, err := candidates()
	if err != nil {
		s.result.ReadErrors = append(s.result.ReadErrors, ReadError{Err: err})
		return
	}
	found := Load(ctx, s.cluster, next)
	for _, readError := range found.ReadErrors {
		if !slices.ContainsFunc(s.result.ReadErrors, func(existing ReadError) bool { return existing.Object == readError.Object }) {
			s.result.ReadErrors = append(s.result.ReadErrors, readError)
		}
	}
	for _, mismatch := range found.OwnerMismatches {
		if s.missing.Has(mismatch.Instance) && !slices.Contains(s.result.OwnerMismatches, mismatch) {
			s.result.OwnerMismatches = append(s.result.OwnerMismatches, mismatch)
		}
	}
	targets := slices.DeleteFunc(found.Machines, func(m *Machine) bool { return !s.missing.Has(m.ID) })
	s.nodeless = nil
	for _, m := range targets {
		if m.Node == nil {
			s.nodeless = append(s.nodeless, m)
			if m.NodeClaim != nil {
				s.nodeClaimNames = append(s.nodeClaimNames, m.NodeClaim.Name)
			}
			continue
		}
		s.result.Machines = append(s.result.Machines, m)
		s.missing.Delete(m.ID)
	}
}

func (s *search) buildResult() SearchResult {
	// Without a Node, a machine's objects cannot be enumerated, and any object whose read failed may belong to it.
	if s.usedSnapshot && len(s.result.ReadErrors) == 0 {
		s.result.Machines = append(s.result.Machines, s.nodeless...)
	}
	if s.nodeClaimListErr != nil && s.missing.Len() > 0 {
		s.result.ReadErrors = append(s.result.ReadErrors, ReadError{Err: s.nodeClaimListErr})
	}
	return s.result
}
