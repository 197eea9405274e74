//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

const (
	requestInterval = 50 * time.Millisecond // for each Service
	requestTimeout  = 10 * time.Second
	// maxTrafficDuration bounds the requests of a test that hangs. Reaching it fails the test.
	maxTrafficDuration = 10 * time.Minute
)

// httpClient opens a connection for each request. So kube-proxy's current rules apply to each, and net/http retries none.
var httpClient = &http.Client{Timeout: requestTimeout, Transport: &http.Transport{DisableKeepAlives: true}}

// requestLog is the outcome of the requests to one Service.
type requestLog struct {
	mutex           sync.Mutex
	sentCount       int
	failures        []string
	responsesByNode map[string]int
}

func (l *requestLog) record(sentAt time.Time, nodeName string, err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.sentCount++
	if err != nil {
		l.failures = append(l.failures, fmt.Sprintf("%s: %v", sentAt.Format(time.StampMilli), err))
	} else {
		l.responsesByNode[nodeName]++
	}
}

// traffic sends requests to Services at a fixed rate, whether or not earlier requests have been answered.
type traffic struct {
	logs    map[string]*requestLog // by workload name; complete once stop has returned
	cancel  context.CancelFunc
	senders sync.WaitGroup
}

// startTraffic creates a ClusterIP Service for each workload, and starts sending once kube-proxy routes all of them.
func startTraffic(t *testing.T, workloads []testbed.Workload) *traffic {
	t.Helper()
	urls := map[string]string{}
	for _, workload := range workloads {
		urls[workload.Name] = createService(t, workload)
	}
	for name, url := range urls {
		waitUntil(t, "kube-proxy to route to "+name, func() bool {
			_, err := sendRequest(url)
			return err == nil
		})
	}
	ctx, cancel := context.WithTimeout(t.Context(), maxTrafficDuration)
	startedTraffic := &traffic{logs: map[string]*requestLog{}, cancel: cancel}
	t.Cleanup(startedTraffic.stop)
	for name, url := range urls {
		log := &requestLog{responsesByNode: map[string]int{}}
		startedTraffic.logs[name] = log
		startedTraffic.senders.Go(func() {
			for ticks := time.Tick(requestInterval); ctx.Err() == nil; <-ticks {
				startedTraffic.senders.Go(func() {
					sentAt := time.Now()
					nodeName, err := sendRequest(url)
					log.record(sentAt, nodeName, err)
				})
			}
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				t.Errorf("the requests to %s stopped at their limit of %s", name, maxTrafficDuration)
			}
		})
	}
	return startedTraffic
}

// stop waits for the requests that are in flight.
func (tr *traffic) stop() {
	tr.cancel()
	tr.senders.Wait()
}

// createService returns the URL of a new Service. The workload's own Service is headless, so kube-proxy ignores it.
func createService(t *testing.T, workload testbed.Workload) string {
	t.Helper()
	service := &corev1.Service{
		Namespace: testbed.Namespace, Name: workload.Name + "-cluster-ip",
		Spec: corev1.ServiceSpec{Selector: testbed.Get(t, env, workload.Service()).Spec.Selector, Ports: []corev1.ServicePort{{Port: serverPort}}},
	}
	env.Create(t, service)
	t.Cleanup(func() { env.Delete(t, service) })
	return fmt.Sprintf("http://%s:%d/", service.Spec.ClusterIP, serverPort)
}

// sendRequest returns the name of the node that answered.
func sendRequest(url string) (string, error) {
	response, err := httpClient.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: status %s", url, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
