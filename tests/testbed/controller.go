package testbed

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const controllerWorkerCount = 8

// errRequeue is returned by a sync function that must be called again for the same object.
var errRequeue = errors.New("requeue")

// startController calls syncObject for each object that changes, until runCtx ends, and retries within 100 ms after an error.
// It uses an informer because that resumes a watch that the server closes.
func startController[T client.Object](runCtx context.Context, workers *sync.WaitGroup, informer cache.SharedIndexInformer, syncObject func(T) error) error {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, 100*time.Millisecond))
	context.AfterFunc(runCtx, queue.ShutDown)
	enqueue := func(object any) { queue.Add(cache.MetaObjectToName(object.(T)).String()) }
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, object any) { enqueue(object) }}); err != nil {
		return err
	}
	workers.Go(func() { informer.RunWithContext(runCtx) })
	for range controllerWorkerCount {
		workers.Go(func() {
			for key, isShutDown := queue.Get(); !isShutDown && runCtx.Err() == nil; key, isShutDown = queue.Get() {
				if object, exists, _ := informer.GetStore().GetByKey(key); exists && syncObject(object.(T).DeepCopyObject().(T)) != nil {
					queue.AddRateLimited(key)
				} else {
					queue.Forget(key)
				}
				queue.Done(key)
			}
		})
	}
	return nil
}
