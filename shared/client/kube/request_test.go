package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestRequestPathAndBody(t *testing.T) {
	node := &corev1.Node{Name: "a", ResourceVersion: "7", Status: corev1.NodeStatus{VolumesInUse: []corev1.UniqueVolumeName{"v"}}}
	nodes := unconnectedClient.Nodes()
	pools := NewCustomResource[metav1.PartialObjectMetadata](unconnectedClient, "karpenter.sh/v1", "NodePool", "nodepools")
	config := ApplyConfiguration{Name: "p", Fields: Unstructured{"spec": Unstructured{"text": "\u0085"}}}
	const force = true
	for name, test := range map[string]struct {
		request                    apiRequest
		expectedPath, expectedBody string
	}{
		"cluster-scoped collection": {nodes.newRequest(http.MethodGet, "list", ""), "/api/v1/nodes", ""},
		"namespaced object": {
			unconnectedClient.NodeLeases().newRequest(http.MethodGet, "read", "a"),
			"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/a", "",
		},
		"annotation removal": {
			nodes.newPatchRequest(node, NewAnnotationPatch("k", nil)),
			"/api/v1/nodes/a", `{"metadata":{"resourceVersion":"7","annotations":{"k":null}}}`,
		},
		"status patch": {
			nodes.newPatchRequest(node, ClearVolumesInUse(node)),
			"/api/v1/nodes/a/status", `{"metadata":{"resourceVersion":"7"},"status":{"volumesInUse":null}}`,
		},
		"eviction": {
			*unconnectedClient.GuardPod(&corev1.Pod{Namespace: "n", Name: "a", UID: "1"}).newEvictionRequest(nil),
			"/api/v1/namespaces/n/pods/a/eviction",
			`{"kind":"Eviction","apiVersion":"policy/v1","metadata":{"name":"a","namespace":"n"},"deleteOptions":{"preconditions":{"uid":"1"}}}`,
		},
		"apply with a character that YAML folds": {
			pools.newApplyRequest(config, "7", force),
			"/apis/karpenter.sh/v1/nodepools/p",
			`{"apiVersion":"karpenter.sh/v1","kind":"NodePool","metadata":{"name":"p","resourceVersion":"7"},"spec":{"text":"\u0085"}}`,
		},
	} {
		if test.request.path != test.expectedPath || string(test.request.body) != test.expectedBody {
			t.Errorf("%s: got %s %s, expected %s %s", name, test.request.path, test.request.body, test.expectedPath, test.expectedBody)
		}
	}
}

func TestOnlyWritesGetAGracePeriodAfterTheParentDeadline(t *testing.T) {
	for name, test := range map[string]struct {
		request                         apiRequest
		parentTimeout, expectedDuration time.Duration
	}{
		"read":                     {apiRequest{method: http.MethodGet}, time.Second, time.Second},
		"write":                    {apiRequest{method: http.MethodPatch}, time.Second, time.Second + writeGracePeriod},
		"write after the deadline": {apiRequest{method: http.MethodPatch}, 0, 0},
		"default request timeout":  {apiRequest{method: http.MethodPatch}, time.Hour, requestTimeout},
		"custom request timeout":   {apiRequest{method: http.MethodDelete, timeout: time.Minute}, time.Hour, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				parent, cancelParent := context.WithTimeout(t.Context(), test.parentTimeout)
				defer cancelParent()
				ctx, cancel := test.request.newAttemptContext(parent)
				defer cancel()
				<-ctx.Done()
				if duration := time.Since(start); duration != test.expectedDuration || !errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
					t.Errorf("got %v after %s, expected DeadlineExceeded after %s", context.Cause(ctx), duration, test.expectedDuration)
				}
			})
		})
	}
}

func TestAdjustOffset(t *testing.T) {
	sentAt := time.Date(2027, 1, 2, 15, 0, 0, 0, time.UTC)
	const latency = 200 * time.Millisecond
	for name, test := range map[string]struct{ offset, dateSkew, expected time.Duration }{
		"synchronized clocks":           {0, 0, 0},
		"offset within the range":       {time.Minute + time.Second, time.Minute, time.Minute + time.Second},
		"server ahead":                  {0, time.Minute, time.Minute - latency},
		"server behind":                 {0, -time.Minute, -time.Minute - latency},
		"offset just above the maximum": {time.Second + 1, 0, -latency},
	} {
		clock := serverClock{offset: test.offset}
		if clock.adjustOffset(sentAt.Add(test.dateSkew), sentAt, sentAt.Add(latency)); clock.offset != test.expected {
			t.Errorf("%s: offset is %s, expected %s", name, clock.offset, test.expected)
		}
	}
}

func TestVisitRows(t *testing.T) {
	const header = `{"kind":"Table","metadata":{},"columnDefinitions":[{"name":"Name"},{"name":"Restarts"},{"name":"Node"}]`
	for name, test := range map[string]struct {
		table        string
		expectedRows []string
		isError      bool
	}{
		"two rows":         {table: header + `,"rows":[{"cells":["a",1,"x"]},{"cells":["b",0,"y"]}]}`, expectedRows: []string{"x/a", "y/b"}},
		"empty rows":       {table: header + `,"rows":[]}`},
		"null rows":        {table: header + `,"rows":null}`},
		"missing rows":     {table: header + `}`, isError: true},
		"missing column":   {table: `{"columnDefinitions":[{"name":"Name"}],"rows":[]}`, isError: true},
		"too few cells":    {table: header + `,"rows":[{"cells":["a"]}]}`, isError: true},
		"truncated in row": {table: header + `,"rows":[{"cells":["a",`, isError: true},
	} {
		var rows []string
		err := visitRows(json.NewDecoder(strings.NewReader(test.table)), [2]string{"Node", "Name"}, func(node, pod string) { rows = append(rows, node+"/"+pod) })
		if (err != nil) != test.isError || !slices.Equal(rows, test.expectedRows) {
			t.Errorf("%s: got %q and %v, expected %q and isError=%t", name, rows, err, test.expectedRows, test.isError)
		}
	}
}
