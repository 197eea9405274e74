package testbed

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// heartbeatLoop renews a live node's Lease. mu is locked during a renewal, so that none completes after stopKubelet.
type heartbeatLoop struct {
	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
}

func (env *Environment) startHeartbeats(n *Node) {
	env.stopKubelet(n.Name)
	loop := &heartbeatLoop{}
	loop.mu.Lock()
	defer loop.mu.Unlock()
	loop.timer = time.AfterFunc(env.options.HeartbeatInterval, func() {
		loop.mu.Lock()
		defer loop.mu.Unlock()
		if !loop.stopped {
			// Like a real kubelet, ignore an error and retry at the next interval.
			_ = env.renewLease(n, n.Lease(), 0)
			loop.timer.Reset(env.options.HeartbeatInterval)
		}
	})
	env.heartbeats.Store(n.Name, loop)
}

func (env *Environment) stopKubelet(name string) {
	if value, ok := env.heartbeats.LoadAndDelete(name); ok {
		loop := value.(*heartbeatLoop)
		loop.mu.Lock()
		defer loop.mu.Unlock()
		loop.stopped = true
		loop.timer.Stop()
	}
}

func (env *Environment) stopHeartbeats() {
	for name := range env.heartbeats.Range {
		env.stopKubelet(name.(string))
	}
}

func (env *Environment) isNodeLive(nodeName string) bool {
	_, ok := env.heartbeats.Load(nodeName)
	return ok
}

// kubeletFieldOwner is the field manager of a kubelet's writes.
const kubeletFieldOwner = client.FieldOwner("kubelet")

// getLocalTime returns the time age ago, on the node's skewed clock.
func (n *Node) getLocalTime(age time.Duration) metav1.Time { return timeAgo(age - n.clockSkew) }

func (env *Environment) renewLease(n *Node, lease client.Object, age time.Duration) error {
	return env.Client.Patch(ctx, lease, newMergePatch(`{"spec":{"renewTime":%q}}`, n.getLocalTime(age).UTC().Format(metav1.RFC3339Micro)), kubeletFieldOwner)
}

// SendHeartbeat renews the node's Lease once.
func (env *Environment) SendHeartbeat(t TB, n *Node) {
	t.Helper()
	requireNoError(t, env.setHeartbeatAge(n, 0))
}

// SetHeartbeatTime renews the node's Lease once, backdated to heartbeatTime on the API server's clock.
func (env *Environment) SetHeartbeatTime(t TB, n *Node, heartbeatTime time.Time) {
	t.Helper()
	requireNoError(t, env.setHeartbeatAge(n, time.Since(heartbeatTime)))
}

func (env *Environment) setHeartbeatAge(n *Node, age time.Duration) error {
	lease := n.Lease()
	if err := env.renewLease(n, lease, age); err != nil {
		return err
	}
	return env.setKubeletWriteAge(lease, age)
}

// setKubeletWriteAge backdates the kubelet's managedFields entries on object by age.
func (env *Environment) setKubeletWriteAge(object client.Object, age time.Duration) error {
	if age == 0 {
		return env.waitForCache(object)
	}
	return env.rewriteInEtcd(object, func(stored client.Object) { backdateManagedFields(stored, age) })
}

func backdateManagedFields(stored client.Object, age time.Duration) {
	entries := stored.GetManagedFields()
	for i := range entries {
		if entries[i].Manager == string(kubeletFieldOwner) {
			entries[i].Time = new(timeAgo(age))
		}
	}
	stored.SetManagedFields(entries)
}

// StopKubelet stops the nodes' heartbeats and pod syncs. It writes nothing to the cluster.
func (env *Environment) StopKubelet(nodes ...*Node) {
	for _, n := range nodes {
		env.stopKubelet(n.Name)
	}
}

// BackdateHeartbeats stops the nodes' kubelets, and sets their last heartbeat to age ago.
func (env *Environment) BackdateHeartbeats(t TB, age time.Duration, nodes ...*Node) {
	t.Helper()
	env.StopKubelet(nodes...)
	buildConcurrently(t, len(nodes), func(i int) (*Node, error) {
		return nodes[i], env.postNodeStatus(nodes[i], age, func(*corev1.NodeCondition) {})
	})
}

// RestartNode sets the node's instance to running and its Ready condition to True, and resumes its heartbeats.
func (env *Environment) RestartNode(t TB, n *Node) {
	t.Helper()
	env.AWS.SetInstanceState(n.InstanceID, "running")
	requireNoError(t, env.postNodeStatus(n, 0, func(ready *corev1.NodeCondition) { ready.Status, ready.Reason = corev1.ConditionTrue, "KubeletReady" }))
	env.startHeartbeats(n)
}

// postNodeStatus sets both heartbeat times, on the Lease and on the Ready condition, to age ago.
func (env *Environment) postNodeStatus(n *Node, age time.Duration, mutate func(ready *corev1.NodeCondition)) error {
	if err := client.IgnoreNotFound(env.setHeartbeatAge(n, age)); err != nil {
		return err
	}
	node := n.Object()
	err := env.updateObject(node, func() {
		for i := range node.Status.Conditions {
			if condition := &node.Status.Conditions[i]; condition.Type == corev1.NodeReady {
				condition.LastHeartbeatTime = n.getLocalTime(age)
				mutate(condition)
			}
		}
	}, func() error { return env.Client.Status().Update(ctx, node, kubeletFieldOwner) })
	if err != nil {
		return err
	}
	return env.setKubeletWriteAge(node, age)
}

// TerminateInstance terminates the nodes' instances and stops their kubelets. Use BackdateHeartbeats to backdate the termination.
func (env *Environment) TerminateInstance(nodes ...*Node) { env.powerOff("terminated", nodes) }

// StopInstance stops the nodes' instances and their kubelets.
func (env *Environment) StopInstance(nodes ...*Node) { env.powerOff("stopped", nodes) }

func (env *Environment) powerOff(state string, nodes []*Node) {
	env.StopKubelet(nodes...)
	for _, n := range nodes {
		env.AWS.SetInstanceState(n.InstanceID, state)
	}
}
