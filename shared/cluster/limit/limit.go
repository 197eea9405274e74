// Package limit has the cluster-wide ratios that bound nodemedic's disruptive actions.
package limit

// MaxDisruptedNodes returns 10% of nodeCount, rounded up, so that a small cluster can still disrupt one node.
// It bounds the concurrent drains of one cause, and the fencer's terminations per hour.
func MaxDisruptedNodes(nodeCount int) int { return (nodeCount + 9) / 10 }

// IsOutage reports whether unresponsiveCount is more than 20% of nodeCount, which indicates a fault in the network
// or the control plane instead of in the nodes. A single unresponsive node is never an outage.
func IsOutage(unresponsiveCount, nodeCount int) bool {
	return unresponsiveCount > 1 && unresponsiveCount*5 > nodeCount
}
