package check

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/placeholder"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// admissionProbe sends one of a function's writes as a server-side dry run on an existing object.
type admissionProbe struct {
	operation string
	impact    string // the consequence if the write is denied
	send      func(ctx context.Context, cluster *kube.Client) error
}

// errNoSample means that the cluster has no object that the write would modify.
var errNoSample = errors.New("the cluster has no suitable object for a dry run")

func (c checker) listAdmissionProbes() []admissionProbe {
	newCordonProbe := func(reason cordon.Reason) admissionProbe {
		return admissionProbe{"cordon", "new pods can be scheduled on a node that is being removed", func(ctx context.Context, cluster *kube.Client) error {
			return probeCordon(ctx, cluster, cordon.Record{Reason: reason, At: c.Now()})
		}}
	}
	switch c.function {
	case event.Drainer:
		return []admissionProbe{newCordonProbe(cordon.ForPlannedDrain)}
	case event.Reaper:
		return []admissionProbe{
			newCordonProbe(cordon.ForReaping),
			{"placeholder Node", "the volumes of a Node that another controller deleted take six minutes to detach", probePlaceholder},
			{"finalizer patch on a Node", "a dead Node cannot be removed", func(ctx context.Context, cluster *kube.Client) error {
				return probeFinalizerPatch(ctx, cluster.Nodes())
			}},
			{"finalizer patch on a NodeClaim", "a dead NodeClaim cannot be removed", func(ctx context.Context, cluster *kube.Client) error {
				return probeFinalizerPatch(ctx, karpenter.NodeClaims(cluster))
			}},
		}
	}
	return nil
}

// checkAdmission tests whether the cluster's admission policies and webhooks admit the function's writes.
func (c checker) checkAdmission(ctx context.Context) []report.Entry {
	return parallel.Map(parallel.Unlimited, c.listAdmissionProbes(), func(probe admissionProbe) report.Entry {
		return probe.buildEntry(probe.send(ctx, c.Cluster.WithServerDryRun()))
	})
}

func (probe admissionProbe) buildEntry(err error) report.Entry {
	entry := report.Entry{Object: report.Object{Kind: "Kubernetes", Name: probe.operation}}
	_, isSampleError := errors.AsType[sampleError](err)
	switch {
	case err == nil:
		return entry.WithOutcome(report.Passed, report.Allowed, "admitted")
	case errors.Is(err, errNoSample), kube.IsStaleTarget(err):
		return entry.WithOutcome(report.Skipped, report.NotChecked, "not checked: "+errNoSample.Error())
	case isSampleError:
		return entry.WithError(err)
	case strings.Contains(err.Error(), "does not support dry run"): // a webhook with side effects; this error has no distinct status reason
		return entry.WithOutcome(report.Skipped, report.NotChecked, "not checked: "+err.Error())
	}
	entry.Evidence = []string{err.Error()}
	return entry.WithOutcome(report.Finding, report.NotAdmitted, "admission denies the write, so "+probe.impact)
}

// sampleError is a failure to read the object for an admission probe.
type sampleError struct{ error }

// findSample returns an object that satisfies matches, and is neither terminating nor ignored.
func findSample[T any, P kube.Object[T]](ctx context.Context, resource kube.Resource[T, P], matches func(metav1.Object) bool) (P, error) {
	var name string
	err := resource.ForEachMetadata(ctx, kube.Query{Cached: true}, func(object *metav1.PartialObjectMetadata) {
		if name == "" && object.DeletionTimestamp == nil && !kube.IsIgnored(object) && matches(object) {
			name = object.Name
		}
	})
	var object P
	if err == nil && name != "" {
		object, err = resource.Get(ctx, name)
	}
	switch {
	case err != nil:
		return nil, sampleError{err}
	case object == nil:
		return nil, errNoSample
	}
	return object, nil
}

func hasNoCordonRecord(node metav1.Object) bool {
	_, cordoned := cordon.GetRecord(node)
	return !cordoned
}

func probeCordon(ctx context.Context, cluster *kube.Client, record cordon.Record) error {
	node, err := findSample(ctx, cluster.Nodes(), hasNoCordonRecord)
	if err != nil {
		return err
	}
	writer := cluster.Nodes().Guard(node, nil)
	if err := writer.Patch(ctx, cordon.Apply(record)); err != nil || writer.HasWritten {
		return err
	}
	return errNoSample
}

// probePlaceholder uses the name of an existing Node, because a policy may validate the name. The server checks name
// uniqueness after admission, so AlreadyExists means that the placeholder was admitted.
func probePlaceholder(ctx context.Context, cluster *kube.Client) error {
	name := "nodemedic-check"
	if node, err := findSample(ctx, cluster.Nodes(), hasNoCordonRecord); err == nil {
		name = node.Name
	}
	if _, err := cluster.Nodes().Create(ctx, placeholder.New(name)); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

func probeFinalizerPatch[T any, P kube.Object[T]](ctx context.Context, resource kube.Resource[T, P]) error {
	object, err := findSample(ctx, resource, func(object metav1.Object) bool {
		return slices.Contains(object.GetFinalizers(), karpenter.TerminationFinalizer)
	})
	if err != nil {
		return err
	}
	return resource.Guard(object, nil).Patch(ctx, func(object P) *kube.Patch {
		return &kube.Patch{Metadata: kube.MetadataPatch{Finalizers: new(kube.FinalizersExcept(object, karpenter.TerminationFinalizer))}}
	})
}
