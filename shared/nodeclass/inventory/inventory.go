// Package inventory lists EC2NodeClasses, NodePools and NodeClaims once per run, and counts the nodes that a change replaces.
package inventory

import (
	"context"
	"slices"
	"sync"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
)

// Inventory lists each resource lazily and caches it. An undecodable object is recorded and does not fail the list.
type Inventory struct {
	Classes    func() ([]*karpenter.NodeClass, error)
	Pools      func() ([]*karpenter.NodePool, error)
	NodeClaims func() (NodeClaims, error)

	getProtections func() (protections, error)

	mu          sync.Mutex
	undecodable []kube.UndecodableError
}

// New returns an Inventory. It makes no API calls.
func New(ctx context.Context, client *kube.Client) *Inventory {
	i := &Inventory{}
	i.Classes = sync.OnceValues(func() ([]*karpenter.NodeClass, error) {
		classes, err := karpenter.NodeClasses(client).List(ctx, kube.Query{})
		return classes, i.extractUndecodable(err)
	})
	i.Pools = sync.OnceValues(func() ([]*karpenter.NodePool, error) {
		pools, err := karpenter.NodePools(client).List(ctx, kube.Query{})
		return pools, i.extractUndecodable(err)
	})
	i.NodeClaims = sync.OnceValues(func() (NodeClaims, error) {
		nodeClaims, undecodable, err := listNodeClaims(ctx, client)
		i.recordUndecodable(undecodable)
		return nodeClaims, err
	})
	i.getProtections = sync.OnceValues(func() (protections, error) { return readProtections(ctx, client) })
	return i
}

func (i *Inventory) extractUndecodable(listErr error) error {
	undecodable, err := kube.SplitUndecodable(listErr)
	i.recordUndecodable(undecodable)
	return err
}

func (i *Inventory) recordUndecodable(undecodable []kube.UndecodableError) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.undecodable = append(i.undecodable, undecodable...)
}

// Undecodable returns the objects that could not be decoded in the lists made so far.
func (i *Inventory) Undecodable() []kube.UndecodableError {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.undecodable)
}

// GetClassDecodeError returns the decode error of the named class, or nil.
func (i *Inventory) GetClassDecodeError(name string) error {
	for _, decodeErr := range i.Undecodable() {
		if decodeErr.Object.Kind == karpenter.ClassKind && decodeErr.Object.Name == name {
			return decodeErr
		}
	}
	return nil
}

// ListNodeClaimsForClass returns the NodeClaims that reference class or whose class is unknown.
func (i *Inventory) ListNodeClaimsForClass(class string) (NodeClaims, error) {
	nodeClaims, err := i.NodeClaims()
	return nodeClaims.FilterByClass(class), err
}
