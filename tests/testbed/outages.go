package testbed

import (
	"context"
	"slices"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/watch"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/client-go/tools/cache"
)

// OutageRecorder measures how long each Service has no ready endpoint, from the EndpointSlices that the controller manager writes.
type OutageRecorder struct {
	mu         sync.Mutex
	readyNodes map[string]map[string][]string // node names of the ready endpoints, by Service and EndpointSlice
	downSince  map[string]time.Time
	downtime   map[string]time.Duration
}

// WatchOutages returns once every replica of workloads is a ready endpoint, and records downtime from then until the next Reset.
func (env *Environment) WatchOutages(t TB, workloads ...Workload) *OutageRecorder {
	t.Helper()
	o := &OutageRecorder{readyNodes: map[string]map[string][]string{}, downSince: map[string]time.Time{}, downtime: map[string]time.Duration{}}
	runCtx, cancel := context.WithCancel(ctx)
	env.resetCleanups.pushFunc(cancel)
	informer := discoveryinformers.NewEndpointSliceInformer(env.Kube, Namespace, 0, nil)
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(slice any) { o.recordSlice(slice, watch.Modified) },
		UpdateFunc: func(_, slice any) { o.recordSlice(slice, watch.Modified) },
		DeleteFunc: func(slice any) { o.recordSlice(slice, watch.Deleted) },
	})
	requireNoError(t, err)
	go informer.RunWithContext(runCtx)
	for _, w := range workloads {
		WaitUntil(t, w.Name+" to have all its endpoints ready", func() bool { return len(o.ListEndpointNodes(w)) == int(max(w.Replicas, 1)) })
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	clear(o.downtime)
	return o
}

func (o *OutageRecorder) recordSlice(object any, eventType watch.EventType) {
	slice, ok := object.(*discoveryv1.EndpointSlice)
	if !ok {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	service := slice.Labels[discoveryv1.LabelServiceName]
	if o.readyNodes[service] == nil {
		o.readyNodes[service] = map[string][]string{}
	}
	o.readyNodes[service][slice.Name] = nil
	for _, endpoint := range slice.Endpoints {
		if eventType != watch.Deleted && endpoint.NodeName != nil && *endpoint.Conditions.Ready {
			o.readyNodes[service][slice.Name] = append(o.readyNodes[service][slice.Name], *endpoint.NodeName)
		}
	}
	downSince, wasDown := o.downSince[service]
	if isDown := len(o.listReadyNodes(service)) == 0; isDown && !wasDown {
		o.downSince[service] = time.Now()
	} else if !isDown && wasDown {
		o.downtime[service] += time.Since(downSince)
		delete(o.downSince, service)
	}
}

func (o *OutageRecorder) listReadyNodes(service string) (nodes []string) {
	for _, sliceNodes := range o.readyNodes[service] {
		nodes = append(nodes, sliceNodes...)
	}
	return nodes
}

// ListEndpointNodes returns the node name of each of the workload's ready endpoints.
func (o *OutageRecorder) ListEndpointNodes(w Workload) []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.listReadyNodes(w.Name)
}

// HasMovedOff reports whether every replica of the workload is a ready endpoint, and none is on nodes.
func (o *OutageRecorder) HasMovedOff(w Workload, nodes ...*Node) bool {
	endpointNodes := o.ListEndpointNodes(w)
	return len(endpointNodes) == int(max(w.Replicas, 1)) && !slices.ContainsFunc(nodes, func(n *Node) bool { return slices.Contains(endpointNodes, n.Name) })
}

// GetDowntime returns how long the workload's Service has had no ready endpoint.
func (o *OutageRecorder) GetDowntime(w Workload) time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	if downSince, down := o.downSince[w.Name]; down {
		return o.downtime[w.Name] + time.Since(downSince)
	}
	return o.downtime[w.Name]
}
