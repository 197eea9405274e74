//go:build bench

package main

import (
	"bytes"
	"path/filepath"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const queueName = "interruptions"

// createNodePool creates an EC2NodeClass and a NodePool with a CPU limit of 0, because no other contender launches nodes.
func createNodePool(t *trial) {
	t.env.CreateEC2NodeClass(t, "default")
	t.env.CreateNodePool(t, "default", "default", func(p *karpv1.NodePool) {
		p.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse("0")}
		p.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}}
	})
}

// withPeerTags adds the tags and annotations that the peers expect. Karpenter would otherwise tag one node per second during the run.
func withPeerTags(extraOptions ...testbed.NodeOption) []testbed.NodeOption {
	return append(extraOptions,
		testbed.EditInstance(func(i *fakeaws.Instance) { i.Tags[testbed.TerminationHandlerTag] = "true" }),
		testbed.EditNodeClaim(func(c *karpv1.NodeClaim) {
			c.Annotations[awsv1.AnnotationInstanceTagged], c.Annotations[awsv1.AnnotationClusterNameTaggedCompatability] = "true", "true"
		}))
}

func prepareKarpenter(t *trial, w task) preparedContender {
	kubeconfig := filepath.Join(t.env.Dir, "peer.kubeconfig")
	config := t.newRESTConfig()
	requireNoError(t, clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"testbed": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*api.AuthInfo{"testbed": {Token: config.BearerToken}},
		Contexts:       map[string]*api.Context{"testbed": {Cluster: "testbed", AuthInfo: "testbed"}},
		CurrentContext: "testbed",
	}, kubeconfig))
	pid := t.env.StartKarpenter(t, testbed.KarpenterOptions{Binary: options.Karpenter, Queue: queueName, Env: []string{"KUBECONFIG=" + kubeconfig}}).PID
	testbed.WaitUntil(t, "Karpenter to poll its queue", func() bool { return len(t.env.AWS.ListCalls("sqs:ReceiveMessage")) > 0 })
	return preparePeer(t, w, pid)
}

func prepareHandler(t *trial, w task, flags ...string) preparedContender {
	// Unlike the other contenders, the handler blocks a worker until the node's pods have exited.
	t.env.StartKubelets(t)
	return preparePeer(t, w,
		t.env.StartTerminationHandler(t, testbed.TerminationHandlerOptions{Binary: options.Handler, Queue: queueName, Server: t.serverURL, Flags: flags}))
}

// getHandlerTuningFlags also raises the client's rate limit, if the binary has those flags. Releases up to 1.25.6 do not.
func getHandlerTuningFlags(t testbed.TB) []string {
	if bytes.Contains(readFile(t, options.Handler), []byte("kube-api-qps")) {
		return []string{"--workers=50", "--kube-api-qps=200", "--kube-api-burst=300"}
	}
	return []string{"--workers=50"}
}

// preparePeer waits up to a minute for the peer's initial sync, until it uses at most 50 ms of CPU in one second.
func preparePeer(t *trial, w task, pid int) preparedContender {
	start, busy := time.Now(), true
	for busy && time.Since(start) < time.Minute {
		before := readUsage(pid).cpu
		time.Sleep(time.Second)
		busy = readUsage(pid).cpu-before > 50*time.Millisecond
	}
	t.Logf("  waited %s for %s to become idle", time.Since(start).Round(time.Second), t.contender.name)
	var notes []string
	if busy {
		notes = []string{"**still busy when the timer started**"}
	}
	t.deliverEvent = func(event []byte) { t.env.AWS.Enqueue(queueName, string(event)) }
	return preparedContender{notes: notes, getUsage: func() usage { return readUsage(pid) }, run: func() error {
		bodies := make([]string, len(w.events))
		for i, event := range w.events {
			bodies[i] = string(event)
		}
		t.env.AWS.Enqueue(queueName, bodies...)
		return nil
	}}
}
