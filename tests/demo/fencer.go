package main

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func (d *demo) runFencerScenario() {
	printTitle("3. A host fails under a database")
	env := d.env
	// The label prevents the scheduler from choosing a node of an earlier scenario.
	forMySQL := testbed.WithNodeLabel("workload", "mysql")
	failedNode := env.CreateNode(d, testbed.WithNodeName("ip-10-0-4-41"), forMySQL, testbed.WithCSIDriver(), testbed.WithAge(time.Hour))
	set := env.CreateStatefulSet(d, "mysql", failedNode, func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{"workload": "mysql"} })
	targetNode := env.CreateNode(d, testbed.WithNodeName("ip-10-0-4-42"), forMySQL, testbed.WithCSIDriver())
	env.BackdateHeartbeats(d, 3*time.Minute, failedNode)
	env.AWS.SetStatusChecks(failedNode.InstanceID, fakeaws.StatusChecks{SystemImpairedSince: time.Now().Add(-150 * time.Second)})
	printParagraph("%s has sent no heartbeat for three minutes, and its system status check fails. Its state is still running, so it might "+
		"write to mysql-0's volume, which must therefore stay attached. The fencer is enabled, and runs on its schedule.", failedNode.Name)
	d.showNodes(failedNode, targetNode)
	d.showResults(env.StartLambda(d, testbed.Fencer).TryInvoke(testbed.ScheduledEvent()))
	d.showNodes(failedNode, targetNode)

	printParagraph("Once EC2 has terminated the instance, the reaper removes its objects.")
	env.TerminateInstance(failedNode)
	response, _ := d.reapNode(env.StartLambda(d, testbed.Reaper), failedNode, set, targetNode)
	d.showResults(response)
	testbed.WaitUntil(d, "mysql-0 to run", func() bool {
		return !d.hasControllers || testbed.Get(d, env, set.Pod()).Status.Phase == corev1.PodRunning
	})
	d.showNodes(failedNode, targetNode)
}
