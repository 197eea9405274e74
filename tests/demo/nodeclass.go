package main

import (
	"fmt"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func (d *demo) runNodeClassScenario() {
	printTitle("4. A bad AMI is rolled out, and rolled back automatically")
	env := d.env
	const good, bad = "al2023@v20260101", "al2023@v20260201"
	goodAMIs := env.AWS.PublishRelease(fakeaws.Release{Family: "al2023", Version: "v20260101"})
	badAMIs := env.AWS.PublishRelease(fakeaws.Release{Family: "al2023", Version: "v20260201"})
	class := env.CreateEC2NodeClass(d, "web", testbed.WithAlias(good, goodAMIs))
	env.CreateNodePool(d, "web", class.Name)
	inPool := testbed.InNodePool("web", class.Name)
	env.CreateNodes(d, 2, inPool, testbed.WithImage(goodAMIs[0].ID))
	function, uid := env.StartLambda(d, testbed.NodeClass), class.UID

	printParagraph("The EC2NodeClass is on %s. The nodeclass function checks %s against AWS, "+
		"patches the class in place, and reports which nodes will be replaced.", good, bad)
	d.showResults(function.TryInvoke(fmt.Appendf(nil, `{"action":"set-ami","nodeClass":%q,"amiIds":[%q]}`, class.Name, bad)))

	printParagraph("Karpenter launches a node on it, which has still not registered 11 minutes later. The schedule runs.")
	unregisteredNode := env.CreateNode(d, inPool, testbed.WithImage(badAMIs[0].ID), testbed.WithUnregisteredNodeClaim(), testbed.WithAge(11*time.Minute))
	d.showResults(function.TryInvoke(testbed.ScheduledEvent()))
	if testbed.Get(d, env, class).UID != uid || class.Spec.AMISelectorTerms[0].Alias != good {
		d.Fatalf("EC2NodeClass %s has UID %s and alias %s, expected %s and %s", class.Name, class.UID, class.Spec.AMISelectorTerms[0].Alias, uid, good)
	}
	env.ForceDelete(d, unregisteredNode.NodeClaim()) // as Karpenter would
	printParagraph("The same object is back on %s, and its two healthy nodes were never replaced.", good)
}
