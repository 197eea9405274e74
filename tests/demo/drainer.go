package main

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func (d *demo) runDrainerScenario() {
	printTitle("2. Nodes are drained before their instances are terminated")
	if d.hasControllers {
		d.showSurge()
	}
	d.showLastCall()
	if d.hasControllers {
		d.showScaleIn()
	}
}

func (d *demo) showSurge() {
	env := d.env
	node := env.CreateNode(d, testbed.WithNodeName("ip-10-0-2-19"), testbed.WithSpotInstance())
	podOptions := []testbed.PodOption{testbed.WithStartupDelay(3 * time.Second)}
	shop := testbed.Workload{Name: "shop", PreferredNode: node, PodOptions: podOptions, MinAvailable: 1}
	legacy := testbed.Workload{Name: "legacy", PreferredNode: node, PodOptions: podOptions, Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}}
	env.CreateWorkloads(d, shop, legacy)
	targetNode, outages := env.CreateNode(d, testbed.WithNodeName("ip-10-0-2-20")), env.WatchOutages(d, shop, legacy)
	printParagraph("A spot instance gets its two-minute warning. It has the only pods of two Deployments, which take 3 s to start. " +
		"shop has minAvailable: 1, on which kubectl drain would hang. legacy's strategy is Recreate, so it may not have an extra pod. " +
		"To shorten the demo, SURGE_OVERLAP is 2 s instead of 30 s.")
	d.showNodes(node, targetNode)

	function := env.StartLambda(d, testbed.Drainer, "SURGE_OVERLAP=2s")
	d.showResults(function.TryInvoke(testbed.SpotWarningEvent(node.InstanceID, time.Now())))
	testbed.WaitUntil(d, "the pods of "+shop.Name+" and "+legacy.Name+" to be rescheduled from Node "+node.Name, func() bool {
		return outages.HasMovedOff(shop, node) && outages.HasMovedOff(legacy, node) && d.formatPodNames(node) == "-"
	})
	d.showNodes(node, targetNode)
	printParagraph("Time without a ready endpoint: shop, which was replaced before it was evicted, %s; legacy, which was evicted at once, %s.",
		formatSeconds(outages.GetDowntime(shop)), formatSeconds(outages.GetDowntime(legacy)))
	for _, w := range []testbed.Workload{shop, legacy} {
		env.Delete(d, w.Deployment())
	}
}

func (d *demo) showLastCall() {
	env := d.env
	node := env.CreateNode(d, testbed.WithNodeName("ip-10-0-2-21"), testbed.WithSpotInstance(), testbed.WithAge(time.Hour))
	env.CreatePod(d, node, testbed.WithPodName("web"))
	env.CreatePod(d, node, testbed.WithPodName("queue"), testbed.WithAppLabel("queue"))
	env.CreatePDB(d, "queue", 0)
	env.CreatePod(d, node, testbed.WithPodName("report"), testbed.WithDoNotDisrupt())
	env.CreatePod(d, node, testbed.WithPodName("agent"), testbed.WithToleration(""))
	printParagraph("On another spot instance, a PodDisruptionBudget blocks queue, report is do-not-disrupt (*), and agent tolerates every taint.")
	d.showNodes(node)

	printParagraph("To shorten the demo, its warning is 80 s old: last call is in 5 s, 35 s before the instance is terminated.")
	response := env.StartLambda(d, testbed.Drainer).TryInvoke(testbed.SpotWarningEvent(node.InstanceID, time.Now().Add(-80*time.Second)))
	d.showResults(response)
	testbed.WaitUntil(d, "the pods on Node "+node.Name+" to be deleted", func() bool { return !d.hasControllers || d.formatPodNames(node) == "-" })
	d.showNodes(node)
	printParagraph("Every pod got SIGTERM, the last after %s.", formatSeconds(response.Duration))
}

func (d *demo) showScaleIn() {
	env := d.env
	node := env.CreateNode(d, testbed.WithNodeName("ip-10-0-2-22"), testbed.WithoutNodeClaim())
	env.CreatePod(d, node, testbed.WithPodName("worker"))
	env.AWS.PutAutoScalingGroup(fakeaws.AutoScalingGroup{Name: "workers", Hooks: []fakeaws.LifecycleHook{{Name: "nodemedic"}}}, node.InstanceID)
	env.AWS.SetLifecycleState(node.InstanceID, "Terminating:Wait")
	printParagraph("An Auto Scaling group scales in, and its lifecycle hook delays the termination of %s. "+
		"The event is lost, but the one-minute schedule finds it.", node.Name)

	d.showResults(env.StartLambda(d, testbed.Drainer, "AUTO_SCALING_GROUPS=workers").TryInvoke(testbed.ScheduledEvent()))
	printParagraph("The hook's result is %s, and was sent after the pod had exited.", env.AWS.ListLifecycleActions()[0].Result)
}
