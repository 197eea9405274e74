package main

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

func (d *demo) runPolicyScenario() {
	printTitle("5. Admission policies restrict the reaper's role")
	node := d.env.CreateNode(d, testbed.WithoutNodeClaim())
	pod := d.env.CreatePod(d, node, testbed.WithPodName("intruder"))
	config := rest.AnonymousClientConfig(d.env.Config)
	config.BearerToken = testbed.SignToken(d, testbed.Reaper, testbed.ClusterName, time.Now())
	reaperClient, err := client.New(config, client.Options{Mapper: d.env.Client.RESTMapper()})
	if err != nil {
		d.Fatalf("%v", err)
	}
	patch := func(body string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(body)) }

	printParagraph("RBAC lets that role patch Nodes and the status of pods. The admission policies restrict which fields.")
	d.showDenial("Label a pod through its status, to join the payments Service",
		reaperClient.Status().Patch(context.Background(), pod, patch(`{"metadata":{"labels":{"app":"payments"}}}`)))
	d.showDenial("Taint a Node, to evict all its pods",
		reaperClient.Patch(context.Background(), node.Object(), patch(`{"spec":{"taints":[{"key":"evict","effect":"NoExecute"}]}}`)))
	d.env.ForceDelete(d, pod)
}

func (d *demo) showDenial(attempt string, err error) {
	if err == nil {
		d.Fatalf("%s: the request was admitted, expected a denial", attempt)
	}
	_, rule, isDenied := strings.Cut(err.Error(), "denied request: ")
	if !isDenied {
		d.Fatalf("%s: %v", attempt, err)
	}
	printParagraph("%s? Denied: %s.", attempt, rule)
}
