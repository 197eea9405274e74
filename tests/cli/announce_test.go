package cli

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/shared/job/chat"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// createReplicaSet creates a ReplicaSet of the Deployment shop/web, and returns the options that make it a pod's owner.
func createReplicaSet(t *testing.T) []testbed.PodOption {
	if namespace := (&corev1.Namespace{Name: "shop"}); !testEnv.Exists(t, namespace) {
		testEnv.Create(t, namespace)
	}
	labels := map[string]string{"app": "web"}
	set := &appsv1.ReplicaSet{
		Namespace: "shop", GenerateName: "web-", OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", UID: "uid-of-web", Controller: new(true)},
		},
		Spec: appsv1.ReplicaSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web"}}},
		}},
	}
	testEnv.Create(t, set)
	return []testbed.PodOption{testbed.InNamespace("shop"), func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	}}
}

// takeWorkloadEvents returns the Events of namespace shop, as `kubectl describe` would find them, and deletes them.
func takeWorkloadEvents(t *testing.T) []string {
	var events corev1.EventList
	if err := testEnv.Client.List(t.Context(), &events, client.InNamespace("shop")); err != nil {
		t.Fatal(err)
	}
	var descriptions []string
	for _, e := range events.Items {
		description, _, _ := strings.Cut(e.Message, ":")
		involvedObject := e.InvolvedObject
		descriptions = append(descriptions, strings.Join([]string{e.Type, e.Reason, involvedObject.Kind, involvedObject.Namespace, involvedObject.Name, string(involvedObject.UID), description}, " "))
		testEnv.Delete(t, &e)
	}
	slices.Sort(descriptions)
	return descriptions
}

func TestEachWorkloadThatLostPodsGetsOneEvent(t *testing.T) {
	s := newShell(t)
	deployFunctions(t, testbed.Reaper)
	first, second := createTerminatedNode(t, 1), createTerminatedNode(t, 2)
	testEnv.CreatePods(t, []*testbed.Node{first, second}, 5, createReplicaSet(t)...)
	testEnv.CreatePod(t, first, testbed.InNamespace("shop"), testbed.WithOwnerKind("StatefulSet"))
	testEnv.CreatePod(t, first, testbed.InNamespace("shop"), testbed.WithOwnerKind("DaemonSet"))
	s.runCommand(0, "reap --remote")
	assertDeepEqual(t, "the Events of a plan", takeWorkloadEvents(t), nil)

	s.runCommand(0, "reap --remote --approve")
	assertDeepEqual(t, "the Events", takeWorkloadEvents(t), []string{
		"Warning NodeReaped Deployment shop web uid-of-web nodemedic removed 10 pods from " + first.Name + ", " + second.Name,
		"Warning NodeReaped StatefulSet shop owner uid-of-StatefulSet nodemedic removed 1 pod from " + first.Name,
	})
}

func TestForbiddenWorkloadEventIsOnlyAWarning(t *testing.T) {
	newShell(t)
	terminatedNode := createTerminatedNode(t, 1)
	testEnv.CreatePod(t, terminatedNode, createReplicaSet(t)...)
	testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Namespace == "shop" && e.Resource != "pods" { // as under the RBAC of 0.1.0
			e.Respond(http.StatusForbidden, "forbidden")
		}
	})
	result := expect.DecodeResult(t, testEnv.StartLambda(t, testbed.Reaper).Invoke(t, testbed.TerminatedEvent(terminatedNode.InstanceID)))
	if warnings := result.FilterByOutcome(report.Warning); len(warnings) != 1 || warnings[0].Reason != report.WorkloadsNotTold {
		t.Errorf("the entries are %+v, expected one warning about the workload's Event", result.Entries)
	}
	assertNodesDeleted(t, terminatedNode)
}

const chatTopicSetting = "CHAT_TOPIC_ARN=arn:aws:sns:us-west-2:111122223333:chat"

func listChatNotices(t *testing.T) []string {
	var texts []string
	for _, publishedEvent := range testEnv.AWS.ListEvents(chat.DetailType) {
		var detail chat.Detail
		if err := json.Unmarshal([]byte(publishedEvent.Detail), &detail); err != nil {
			t.Fatal(err)
		}
		texts = append(texts, detail.Notification.Content.Title+"\n"+detail.Notification.Content.Description)
	}
	return texts
}

func TestChatNoticesAreRateLimited(t *testing.T) {
	newShell(t)
	const count = 12
	options := createReplicaSet(t)
	var events [][]byte
	for n := range count {
		terminatedNode := createTerminatedNode(t, n)
		testEnv.CreatePod(t, terminatedNode, options...)
		events = append(events, testbed.TerminatedEvent(terminatedNode.InstanceID))
	}
	start := time.Now()
	testEnv.StartLambdaPool(t, 3, testbed.Reaper, chatTopicSetting).TryInvoke(events...)
	takeWorkloadEvents(t)

	chatNotices := listChatNotices(t)
	expect.Equal(t, "outcome events", len(testEnv.AWS.ListEvents("Node Reaped")), count)
	// The run may cross into the next ten-minute period, which has its own quota.
	periods := 1 + int(time.Now().Add(time.Second).Truncate(10*time.Minute).Sub(start.Add(-time.Second).Truncate(10*time.Minute))/(10*time.Minute))
	if len(chatNotices) < 4 || len(chatNotices) > 4*periods {
		t.Fatalf("%d notices were posted, expected 4 to %d", len(chatNotices), 4*periods)
	}
	assertContains(t, chatNotices[0], "Node Reaped in cluster demo", "Account `111122223333`, region `us-west-2`", "`Node ip-10-0-0-", "Workloads: `Deployment shop/web`")
	assertContains(t, strings.Join(chatNotices, " "), "posts no more changes until")
}

func TestChatNoticeOfFindingIncludesFix(t *testing.T) {
	newShell(t)
	createNode(t, 1, testbed.WithFutureHeartbeat()) // a Karpenter node, while no Karpenter pod runs
	doctor := testEnv.StartLambda(t, testbed.Doctor, chatTopicSetting)
	doctor.Invoke(t, testbed.ScheduledEvent())
	doctor.Invoke(t, testbed.ScheduledEvent())
	expect.Equal(t, "notices", len(listChatNotices(t)), 1)
	assertContains(t, strings.Join(listChatNotices(t), ""), "Finding Raised in cluster demo", "(KarpenterDown)", "- Fix: `kubectl get deployments")
}
