//go:build bench

package main

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// stopCondition is met when exactly expectedCount objects of list have the labels and satisfy matches.
type stopCondition struct {
	description   string
	list          client.ObjectList
	labels        client.MatchingLabels
	matches       func(client.Object) bool
	expectedCount int
	// isMet, if set, is polled instead of watching list.
	isMet func() bool
}

func newMetadataList(groupVersion, kind string) *metav1.PartialObjectMetadataList {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(schema.FromAPIVersionAndKind(groupVersion, kind+"List"))
	return list
}

// objectCounter tracks the objects that match a stopCondition.
type objectCounter struct {
	stopCondition
	client          client.WithWatch
	matchingNames   map[string]bool
	resourceVersion string
}

// startWatch lists the objects now, and returns a function that blocks until the condition is met. The API server closes a slow watch,
// so the function resumes from the last resourceVersion, and lists again if that has expired.
func (c stopCondition) startWatch(ctx context.Context, t *trial) (waitUntilMet func() error) {
	if c.isMet != nil {
		return func() error {
			err := wait.PollUntilContextCancel(ctx, 10*time.Millisecond, false, func(context.Context) (bool, error) { return c.isMet(), nil })
			if err != nil {
				return fmt.Errorf("timed out waiting for %s", c.description)
			}
			return nil
		}
	}
	counter := &objectCounter{stopCondition: c, client: t.env.Client}
	requireNoError(t, counter.listObjects(ctx))
	if len(counter.matchingNames) == counter.expectedCount {
		t.Fatalf("bench: the stop condition of %d %s is met before the job has started", counter.expectedCount, counter.description)
	}
	return func() error {
		for len(counter.matchingNames) != counter.expectedCount {
			if err := counter.watchChanges(ctx); ctx.Err() != nil {
				return fmt.Errorf("timed out with %d %s, expected %d", len(counter.matchingNames), counter.description, counter.expectedCount)
			} else if err != nil {
				return err
			}
		}
		return nil
	}
}

func (counter *objectCounter) listObjects(ctx context.Context) error {
	// The watch cache already has every created object, and a range read of etcd would distort the measurement.
	if err := counter.client.List(ctx, counter.list, counter.labels, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}); err != nil {
		return err
	}
	counter.matchingNames, counter.resourceVersion = map[string]bool{}, counter.list.GetResourceVersion()
	return meta.EachListItem(counter.list, func(item runtime.Object) error {
		counter.recordObject(item.(client.Object), true)
		return nil
	})
}

func (counter *objectCounter) recordObject(object client.Object, exists bool) {
	if exists && (counter.matches == nil || counter.matches(object)) {
		counter.matchingNames[object.GetName()] = true
	} else {
		delete(counter.matchingNames, object.GetName())
	}
}

func (counter *objectCounter) watchChanges(ctx context.Context) error {
	changes, err := counter.client.Watch(ctx, counter.list, counter.labels, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: counter.resourceVersion}})
	if err != nil {
		return err
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		object, ok := change.Object.(client.Object)
		if !ok || change.Type == watch.Error {
			return counter.listObjects(ctx)
		}
		counter.resourceVersion = object.GetResourceVersion()
		if counter.recordObject(object, change.Type != watch.Deleted); len(counter.matchingNames) == counter.expectedCount {
			break
		}
	}
	return nil
}
