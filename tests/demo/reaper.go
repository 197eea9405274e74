package main

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

func (d *demo) runReaperScenario() {
	printTitle("1. Instances are terminated while Karpenter is down")
	d.showTerminations()
	d.showPurgedInstance()
}

func (d *demo) showPurgedInstance() {
	node := d.env.CreateNode(d, testbed.WithNodeName("ip-10-0-1-16"), testbed.WithPurgedInstance(),
		testbed.WithHeartbeatAge(26*time.Hour), testbed.WithNotReady(), testbed.WithDeletionAge(25*time.Hour))
	d.env.CreatePod(d, node, testbed.WithPodName("indexer"))
	printParagraph("%s was terminated yesterday. EC2 no longer lists the instance and sends no event, but the scheduled sweep finds the Node.", node.Name)
	d.showNodes(node)
	d.showResults(d.env.StartLambda(d, testbed.Reaper).TryInvoke(testbed.ScheduledEvent()))
	d.showNodes(node)
}

func (d *demo) showTerminations() {
	printProgress("Creating workloads")
	env := d.env
	withDedicatedTaint := testbed.EditNode(func(n *corev1.Node) { // so that the scheduler cannot pick it for postgres-0
		n.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	})
	database := env.CreateNode(d, testbed.WithNodeName("ip-10-0-1-11"), testbed.WithCSIDriver())
	set := env.CreateStatefulSet(d, "postgres", database)
	batch := env.CreateNode(d, testbed.WithNodeName("ip-10-0-1-12"), withDedicatedTaint)
	env.CreatePod(d, batch, testbed.WithPodName("trainer"), testbed.WithDoNotDisrupt())
	partitionedNode := env.CreateNode(d, testbed.WithNodeName("ip-10-0-1-13"), withDedicatedTaint)
	env.CreatePod(d, partitionedNode, testbed.WithPodName("cache"))
	targetNode := env.CreateNode(d, testbed.WithNodeName("ip-10-0-1-14"), testbed.WithCSIDriver())
	reaper := env.StartLambda(d, testbed.Reaper)

	env.TerminateInstance(database, batch)
	env.BackdateHeartbeats(d, 20*time.Second, database, batch, partitionedNode)
	env.Delete(d, batch.Object())
	env.Delete(d, batch.NodeClaim())
	printParagraph("Three nodes sent their last heartbeat 20 s ago. Two are terminated: one has postgres-0 and its volume, and one, with a "+
		"do-not-disrupt pod (*), is blocked by Karpenter's finalizer. %s looks the same, but its instance is running.", partitionedNode.Name)
	d.showNodes(database, batch, partitionedNode, targetNode)

	printParagraph(`The reaper's real binary now gets a "terminated" event for each of the three. The last event is false.`)
	first, moveDuration := d.reapNode(reaper, database, set, targetNode)
	d.showResults(first, reaper.TryInvoke(testbed.TerminatedEvent(batch.InstanceID)), reaper.TryInvoke(testbed.TerminatedEvent(partitionedNode.InstanceID)))
	d.showNodes(database, batch, partitionedNode, targetNode)
	env.RestartNode(d, partitionedNode)
	printParagraph("The first node was reaped in %s, cold start included.", formatSeconds(first.Duration))
	if !d.hasControllers {
		return
	}
	printParagraph("Its volume was attached to %s %s after the event.", targetNode.Name, formatSeconds(moveDuration))

	secondTarget := env.CreateNode(d, testbed.WithNodeName("ip-10-0-1-15"), testbed.WithCSIDriver())
	testbed.WaitUntil(d, "postgres-0 to run", func() bool { return testbed.Get(d, env, set.Pod()).Status.Phase == corev1.PodRunning })
	env.TerminateInstance(targetNode)
	env.ForceDelete(d, targetNode.Object())
	printParagraph("Now %s is terminated too, and another controller deletes its Node first. Kubernetes would keep the volume attached for six minutes.", targetNode.Name)
	d.showNodes(targetNode, secondTarget)
	second, moveDuration := d.reapNode(reaper, targetNode, set, secondTarget)
	d.showResults(second)
	d.showNodes(targetNode, secondTarget)
	printParagraph("The volume was attached to %s %s after the event.", secondTarget.Name, formatSeconds(moveDuration))
}

// reapNode sends the terminated event of one node, and measures the time until the volume of set is attached to target.
func (d *demo) reapNode(reaper *testbed.Lambda, terminated *testbed.Node, set testbed.StatefulSet, target *testbed.Node) (testbed.Response, time.Duration) {
	sentAt := time.Now()
	response := reaper.Invoke(d, testbed.TerminatedEvent(terminated.InstanceID))
	testbed.WaitUntil(d, "the volume of pod "+set.Pod().Name+" to attach to Node "+target.Name, func() bool {
		return !d.hasControllers || slices.Contains(d.env.ListAttachedNodes(d, set.Volume), target.Name)
	})
	return response, time.Since(sentAt)
}
