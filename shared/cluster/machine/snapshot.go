package machine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// Snapshot summarizes the whole cluster from the API server's cache: Leases, Node and NodeClaim metadata, and
// VolumeAttachments. It only supplies candidates, so a slightly outdated cache is safe.
type Snapshot struct {
	Time            time.Time
	LeaseRenewTimes map[string]time.Time // by node name
	// NodeClaimsErr is the error in listing NodeClaims. Nodes without a NodeClaim can still be processed.
	NodeClaimsErr error

	nodes                  map[string]nodeSummary
	nodeClaimDeletionTimes map[string]time.Time // zero for a NodeClaim that is not being deleted
	volumes                []OrphanedVolumes
}

type nodeSummary struct {
	inferredID      instance.ID
	nodeClaimName   string
	deletionTime    time.Time
	hasCordonRecord bool
}

// TakeSnapshot makes four list requests concurrently.
func TakeSnapshot(ctx context.Context, c *kube.Client, now func() time.Time) (*Snapshot, error) {
	s := &Snapshot{nodes: map[string]nodeSummary{}, nodeClaimDeletionTimes: map[string]time.Time{}}
	startTime := time.Now() // only for the elapsed time
	cached := kube.Query{Cached: true}
	var nodesErr, leasesErr, volumesErr error
	var lists sync.WaitGroup
	lists.Go(func() { s.LeaseRenewTimes, leasesErr = ListLeaseRenewTimes(ctx, c, cached) })
	lists.Go(func() {
		nodesErr = c.Nodes().ForEachMetadata(ctx, cached, func(node *metav1.PartialObjectMetadata) {
			_, cordoned := cordon.GetRecord(node)
			s.nodes[node.Name] = nodeSummary{InferInstanceID(node), karpenter.GetOwnerNodeClaimName(node), DeletionTime(node), cordoned}
		})
	})
	lists.Go(func() {
		s.NodeClaimsErr = karpenter.NodeClaims(c).ForEachMetadata(ctx, cached, func(nodeClaim *metav1.PartialObjectMetadata) {
			s.nodeClaimDeletionTimes[nodeClaim.Name] = DeletionTime(nodeClaim)
		})
	})
	lists.Go(func() {
		volumesErr = c.VolumeAttachments().ForEach(ctx, cached, func(attachment *storagev1.VolumeAttachment) {
			if orphaned, ok := ParseAttachment(attachment); ok {
				s.volumes = append(s.volumes, orphaned)
			}
		})
	})
	lists.Wait()
	// The API server's clock is known only after a response. The duration of the lists is subtracted so that it does not
	// add to heartbeat ages.
	s.Time = now().Add(-time.Since(startTime))
	if s.NodeClaimsErr != nil {
		s.nodeClaimDeletionTimes, s.volumes = nil, nil // an unread NodeClaim may have an opt-out label that covers these volumes
	}
	return s, cmp.Or(nodesErr, leasesErr, volumesErr)
}

// ListLeaseRenewTimes returns the renew time of each node Lease, by node name.
func ListLeaseRenewTimes(ctx context.Context, c *kube.Client, query kube.Query) (map[string]time.Time, error) {
	renewTimes := map[string]time.Time{}
	err := c.NodeLeases().ForEach(ctx, query, func(lease *coordinationv1.Lease) { renewTimes[lease.Name] = heartbeat.LeaseRenewTime(lease) })
	return renewTimes, err
}

// ListSweepCandidates returns the Nodes that have a stale heartbeat or have been deleting for deletionThreshold, and the
// orphaned NodeClaims and volumes. The result is empty for a healthy cluster.
func (s *Snapshot) ListSweepCandidates(deletionThreshold time.Duration) Candidates {
	isOverdue := func(deletionTime time.Time) bool {
		return !deletionTime.IsZero() && s.Time.Sub(deletionTime) >= deletionThreshold
	}
	candidates := s.listOrphans()
	for name, node := range s.nodes {
		if s.isStale(name) || isOverdue(node.deletionTime) || isOverdue(s.nodeClaimDeletionTimes[node.nodeClaimName]) {
			candidates.NodeNames = append(candidates.NodeNames, name)
		}
	}
	return candidates
}

// ListNodesWithCordonRecord returns the Nodes that have nodemedic's cordon record and a fresh heartbeat, and are not being
// deleted.
func (s *Snapshot) ListNodesWithCordonRecord() []string {
	var names []string
	for name, node := range s.nodes {
		if node.hasCordonRecord && node.deletionTime.IsZero() && !s.isStale(name) {
			names = append(names, name)
		}
	}
	return names
}

func (s *Snapshot) isStale(node string) bool {
	return heartbeat.IsStale(s.LeaseRenewTimes[node], s.Time)
}

// oldestLeaseSampleSize is how many Nodes without an inferred instance ID are read for an event, in addition to the stale
// ones.
const oldestLeaseSampleSize = 20

// listCandidatesFor returns the candidate objects of the instances in targets. nodeClaims are their known NodeClaims.
// Reading every Node is too expensive for an event, and unnecessary: a terminated instance's Node has one of the oldest
// Leases, and otherwise the next sweep finds it.
func (s *Snapshot) listCandidatesFor(targets sets.Set[instance.ID], nodeClaims []string) Candidates {
	candidates := s.listOrphans()
	candidates.OrphanedVolumes = slices.DeleteFunc(candidates.OrphanedVolumes, func(v OrphanedVolumes) bool { return !targets.Has(v.Instance) })
	candidates.NodeClaimNames = append(candidates.NodeClaimNames, nodeClaims...)
	owners := sets.New(nodeClaims...) // a NodeClaim's status.nodeName can be outdated
	var unidentified []string
	for name, node := range s.nodes {
		switch {
		case targets.Has(node.inferredID), owners.Has(node.nodeClaimName), node.inferredID == "" && s.isStale(name):
			candidates.NodeNames = append(candidates.NodeNames, name)
		case node.inferredID == "":
			unidentified = append(unidentified, name)
		}
	}
	slices.SortFunc(unidentified, func(a, b string) int { return s.LeaseRenewTimes[a].Compare(s.LeaseRenewTimes[b]) })
	candidates.NodeNames = append(candidates.NodeNames, unidentified[:min(len(unidentified), oldestLeaseSampleSize)]...)
	return candidates
}

// listOrphans returns the NodeClaims that own no Node, and the volumes whose Node does not exist.
func (s *Snapshot) listOrphans() Candidates {
	nodelessNodeClaims := maps.Clone(s.nodeClaimDeletionTimes)
	for _, node := range s.nodes {
		delete(nodelessNodeClaims, node.nodeClaimName)
	}
	candidates := Candidates{NodeClaimNames: slices.Collect(maps.Keys(nodelessNodeClaims))}
	for _, volume := range s.volumes {
		if _, present := s.nodes[volume.NodeName]; !present {
			candidates.OrphanedVolumes = append(candidates.OrphanedVolumes, volume)
		}
	}
	return candidates
}

// filterExisting removes the names that are not in the snapshot.
func (s *Snapshot) filterExisting(candidates Candidates) Candidates {
	candidates.NodeNames = slices.DeleteFunc(candidates.NodeNames, func(name string) bool {
		_, exists := s.nodes[name]
		return !exists
	})
	candidates.NodeClaimNames = slices.DeleteFunc(candidates.NodeClaimNames, func(name string) bool {
		_, exists := s.nodeClaimDeletionTimes[name]
		return !exists
	})
	return candidates
}

// DeletionTime returns the object's deletionTimestamp, or the zero time if it is not being deleted.
func DeletionTime(object metav1.Object) time.Time {
	if at := object.GetDeletionTimestamp(); at != nil {
		return at.Time
	}
	return time.Time{}
}
