package predict

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/workload"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/util/cache"
)

const (
	// CacheTTL is how long the result of a read is shared among the drains of a run.
	CacheTTL = 500 * time.Millisecond
	// staticTTL applies to objects that rarely change during a drain.
	staticTTL = 10 * time.Second
	// workloadReadsPerSecond bounds the rate at which a run polls the workloads of all its released pods.
	workloadReadsPerSecond = 20
)

// Reader makes the reads of one run, on demand and through short-lived caches. It is safe for concurrent use.
type Reader struct {
	// ReleasedPodCount is the number of pods whose workloads are being polled.
	ReleasedPodCount atomic.Int64
	// PlannedNodes count as draining although they have no stored drain. Set it before the first read.
	PlannedNodes []string

	cluster    *kube.Client
	pdbs       cache.Value[[]*policyv1.PodDisruptionBudget]
	drains     cache.Value[map[string]StoredDrain]
	services   cache.Map[string, []*corev1.Service]
	workloads  cache.Map[workload.Key, workload.Snapshot]
	podVolumes cache.Map[types.UID, []*corev1.PersistentVolume]
}

// NewReader returns a Reader with empty caches.
func NewReader(cluster *kube.Client) *Reader { return &Reader{cluster: cluster} }

// ListPDBs returns the PodDisruptionBudgets of all namespaces.
func (r *Reader) ListPDBs(ctx context.Context) ([]*policyv1.PodDisruptionBudget, error) {
	return r.pdbs.Get(CacheTTL, func() ([]*policyv1.PodDisruptionBudget, error) {
		return r.cluster.PodDisruptionBudgets().List(ctx, kube.Query{Cached: true})
	})
}

// ListServices returns the Services of namespace.
func (r *Reader) ListServices(ctx context.Context, namespace string) ([]*corev1.Service, error) {
	return r.services.Get(namespace, staticTTL, func() ([]*corev1.Service, error) {
		return r.cluster.Services().InNamespace(namespace).List(ctx, kube.Query{Cached: true})
	})
}

// StoredDrain is a Node's metadata, with its decoded drain record.
type StoredDrain struct {
	Node   *metav1.PartialObjectMetadata
	Record state.Record
}

// ListDrains returns the stored drains, finished or not, by node name.
func (r *Reader) ListDrains(ctx context.Context) (map[string]StoredDrain, error) {
	return r.drains.Get(CacheTTL, func() (map[string]StoredDrain, error) {
		drains := map[string]StoredDrain{}
		return drains, r.cluster.Nodes().ForEachMetadata(ctx, kube.Query{Labels: cordon.DrainLabel}, func(node *metav1.PartialObjectMetadata) {
			drains[node.Name] = StoredDrain{Node: node, Record: state.GetRecord(node)}
		})
	})
}

// InvalidateDrains makes the next ListDrains read from the API server.
func (r *Reader) InvalidateDrains() { r.drains.Invalidate() }

// ListDrainingNodes returns the names of the nodes whose stored drain is unfinished.
func (r *Reader) ListDrainingNodes(ctx context.Context) (sets.Set[string], error) {
	drains, err := r.ListDrains(ctx)
	names := sets.New(r.PlannedNodes...)
	for name, drain := range drains {
		if cordon.IsDraining(drain.Node) {
			names.Insert(name)
		}
	}
	return names, err
}

// ReadWorkload is workload.Read through the cache.
func (r *Reader) ReadWorkload(ctx context.Context, key workload.Key) (workload.Snapshot, error) {
	ttl := max(CacheTTL, time.Duration(r.ReleasedPodCount.Load())*time.Second/workloadReadsPerSecond)
	return r.workloads.Get(key, ttl, func() (workload.Snapshot, error) { return workload.Read(ctx, r.cluster, key) })
}

// InvalidateWorkload makes the next observation of key read from the API server.
func (r *Reader) InvalidateWorkload(key workload.Key) { r.workloads.Invalidate(key) }
