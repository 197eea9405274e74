//go:build bench

package main

import (
	"path/filepath"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// deletionLabel selects the objects that a run must delete, so that a watch receives no others.
const deletionLabel = "bench/expect-deletion"

func withDeletionLabel(extraOptions ...testbed.NodeOption) []testbed.NodeOption {
	return withPeerTags(append(extraOptions, testbed.WithNodeLabel(deletionLabel, "true"),
		testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Labels[deletionLabel] = "true" }))...)
}

// newTerminationTask delivers the nodes' terminated events in the deployed batch size. It ends when their Nodes and NodeClaims are deleted.
func newTerminationTask(t *trial, nodes ...*testbed.Node) task {
	ids, labels := testbed.InstanceIDs(nodes...), client.MatchingLabels{deletionLabel: "true"}
	w := task{
		function: testbed.Reaper, command: append([]string{"reap", "--approve"}, ids...),
		stopConditions: []stopCondition{
			{description: "remaining Nodes", list: newMetadataList("v1", "Node"), labels: labels},
			{description: "remaining NodeClaims", list: newMetadataList("karpenter.sh/v1", "NodeClaim"), labels: labels},
		},
	}
	for _, id := range ids {
		w.events = append(w.events, testbed.TerminatedEvent(id))
	}
	concurrency, batchSize := readQueueLimits(t)
	for batch := range slices.Chunk(w.events, batchSize) {
		w.payloads = append(w.payloads, testbed.SQSBatch(batch...))
	}
	w.environmentCount = min(concurrency, len(w.payloads))
	return w
}

// readQueueLimits reads the reaper's concurrency and batch size from template.yaml, so that the benchmark uses the deployed values.
func readQueueLimits(t testbed.TB) (concurrency, batchSize int) {
	var template struct {
		Parameters struct{ ReaperConcurrency struct{ Default int } }
		Resources  struct {
			Reaper struct {
				Properties struct {
					Events map[string]struct{ Properties struct{ BatchSize int } }
				}
			}
		}
	}
	requireNoError(t, yaml.Unmarshal(readFile(t, filepath.Join(testbed.RepositoryRoot(), "template.yaml")), &template))
	for _, source := range template.Resources.Reaper.Properties.Events {
		batchSize = max(batchSize, source.Properties.BatchSize)
	}
	if concurrency = template.Parameters.ReaperConcurrency.Default; concurrency == 0 || batchSize == 0 {
		t.Fatalf("bench: template.yaml has no ReaperConcurrency, or the Reaper has no BatchSize")
	}
	return concurrency, batchSize
}
