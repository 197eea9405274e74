//go:build bench

package main

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// baselineClient makes the minimum API calls that a job requires. It is given all object names, and does no safety checks.
type baselineClient struct {
	*trial
	client     client.Client
	restClient rest.Interface
	ec2        *ec2.Client
}

var ctx = context.Background()

// newRESTConfig returns an administrator's configuration, which authenticates with an EKS token as the functions do.
func (t *trial) newRESTConfig() *rest.Config {
	config := rest.AnonymousClientConfig(t.env.Config)
	config.Host, config.BearerToken = t.serverURL, testbed.SignToken(t, testbed.Operator, testbed.ClusterName, time.Now())
	return config
}

func prepareBaseline(t *trial, w task) preparedContender {
	config := t.newRESTConfig()
	config.DisableCompression = true // on loopback, compression only costs CPU time
	clientset, err := kubernetes.NewForConfig(config)
	requireNoError(t, err)
	kube, err := client.New(config, client.Options{Mapper: t.env.Client.RESTMapper()})
	requireNoError(t, err)
	b := &baselineClient{t, kube, clientset.RESTClient(), ec2.NewFromConfig(t.env.AWSConfig(testbed.Operator))}
	requireNoError(t, kube.Get(ctx, client.ObjectKey{Name: testbed.Namespace}, &corev1.Namespace{}))
	return preparedContender{run: func() error { w.runBaseline(b); return nil }, getUsage: func() usage { return usage{} }}
}

// forEachConcurrently calls do for each item, with at most b.concurrency calls in flight.
func forEachConcurrently[T any](b *baselineClient, items []T, do func(T)) {
	var all errgroup.Group
	all.SetLimit(b.concurrency)
	for _, item := range items {
		all.Go(func() error { do(item); return nil })
	}
	_ = all.Wait()
}

func newMergePatch(patch string) client.Patch {
	return client.RawPatch(types.MergePatchType, []byte(patch))
}

func newPodReference(name string) *corev1.Pod {
	return &corev1.Pod{Namespace: testbed.Namespace, Name: name}
}

func (b *baselineClient) cordonNode(n *testbed.Node) {
	requireNoError(b, b.client.Patch(ctx, n.Object(), newMergePatch(`{"spec":{"unschedulable":true}}`)))
}

func (b *baselineClient) deletePod(name string) {
	requireNoError(b, b.client.Delete(ctx, newPodReference(name), client.GracePeriodSeconds(0)))
}

// deleteNodes deletes the Nodes and their NodeClaims, and removes their finalizers.
func (b *baselineClient) deleteNodes(nodes ...*testbed.Node) {
	var objects []client.Object
	for _, n := range nodes {
		objects = append(objects, n.Object(), n.NodeClaim())
	}
	forEachConcurrently(b, objects, func(object client.Object) {
		requireNoError(b, client.IgnoreNotFound(b.client.Delete(ctx, object)))
		requireNoError(b, client.IgnoreNotFound(b.client.Patch(ctx, object, newMergePatch(`{"metadata":{"finalizers":null}}`))))
	})
}

// listRequest is the URL path and the Accept header of a list call.
type listRequest struct{ path, accept string }

const (
	asJSON     = "application/json"
	asProtobuf = "application/vnd.kubernetes.protobuf"
	asMetadata = asProtobuf + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

	nodeClaimsPath = "/apis/karpenter.sh/v1/nodeclaims"
)

// fetchLists reads each list from the API server's watch cache, and discards the response without decoding it.
func (b *baselineClient) fetchLists(lists ...listRequest) {
	forEachConcurrently(b, lists, func(l listRequest) {
		body, err := b.restClient.Get().AbsPath(l.path).Param("resourceVersion", "0").SetHeader("Accept", l.accept).Stream(ctx)
		requireNoError(b, err)
		defer body.Close()
		_, err = io.Copy(io.Discard, body)
		requireNoError(b, err)
	})
}

func (b *baselineClient) describeInstances(ids ...string) {
	forEachConcurrently(b, slices.Collect(slices.Chunk(ids, 200)), func(ids []string) {
		_, err := b.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{Filters: []ec2types.Filter{{Name: new("instance-id"), Values: ids}}})
		requireNoError(b, err)
	})
}
