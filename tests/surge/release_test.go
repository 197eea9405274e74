package surge

import (
	"fmt"
	"os"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestReleaseKeepsLabelsAndPreventsAdoptionByDaemonSet(t *testing.T) {
	env.Reset(t)
	node, web := env.CreateNode(t, testbed.WithSpotInstance()), testbed.Workload{Name: "web"}
	env.CreateWorkloads(t, web)
	// The DaemonSet's selector matches the pod. No node matches its template, so it would delete a pod that it adopted.
	template := testbed.Get(t, env, web.Deployment()).Spec.Template
	template.Spec.NodeSelector = map[string]string{"pool": "none"}
	env.Create(t, &appsv1.DaemonSet{Namespace: testbed.Namespace, Name: "agent", Spec: appsv1.DaemonSetSpec{Selector: draintest.NewAppSelector(web.Name), Template: template}})
	original, outages := draintest.GetPodOnNode(t, env, web, node), env.WatchOutages(t, web)

	done := sendWarning(t, node)
	draintest.WaitForReplacements(t, env, web)
	draintest.WaitForReconciles(t, env, 2)

	releasedPod := draintest.GetPodOnNode(t, env, web, node)
	expect.Equal(t, "labels", fmt.Sprint(releasedPod.Labels), fmt.Sprint(original.Labels))
	expect.Equal(t, "do-not-disrupt", releasedPod.Annotations["karpenter.sh/do-not-disrupt"], "true")
	if !metav1.IsControlledBy(releasedPod, testbed.Get(t, env, web.Deployment())) || len(releasedPod.OwnerReferences) != 1 {
		t.Errorf("expected the Deployment as the controller and only owner, got %+v", releasedPod.OwnerReferences)
	}
	env.CreateNode(t)
	draintest.AssertPodNames(t, "replaced first", expect.FindEntry(t, <-done, report.Changed, report.Interrupted).Pods.Replaced, original)
	draintest.AssertNoDowntime(t, outages, web)
}

// These are the patches with which version 0.2.0 stored a planned drain and released a pod. They must never be updated.
const (
	legacyNodePatch = `{"spec":{"unschedulable":true},"metadata":{
		"labels":{"nodemedic.io/drain":"active","node.kubernetes.io/exclude-from-external-load-balancers":"nodemedic"},
		"annotations":{
			"nodemedic.io/cordon":"{\"reason\":\"planned-drain\",\"at\":\"$NOW\"}",
			"nodemedic.io/drain":"{\"causes\":[{\"kind\":\"operator\",\"at\":\"$NOW\"}]}"}}}`
	legacyPodPatch = `{"metadata":{
		"labels":{"pod-template-hash":null,"nodemedic.io/released":"$HASH"},
		"annotations":{
			"karpenter.sh/do-not-disrupt":"true",
			"nodemedic.io/release":"{\"at\":\"$NOW\",\"evictBy\":\"$EVICT_BY\",\"deployment\":\"$DEPLOYMENT\",\"replicaSet\":\"$REPLICA_SET\",\"replicaSetUid\":\"$REPLICA_SET_UID\"}"},
		"ownerReferences":[{"apiVersion":"apps/v1","kind":"Deployment","name":"$DEPLOYMENT","uid":"$DEPLOYMENT_UID"}]}}`
)

// applyLegacyRelease writes the state in which version 0.2.0 left a planned drain of node, after it released the pod of w.
// It returns the pod as it was before the release.
func applyLegacyRelease(t *testing.T, node *testbed.Node, w testbed.Workload) *corev1.Pod {
	original, now := draintest.GetPodOnNode(t, env, w, node), time.Now().UTC()
	replicaSet := metav1.GetControllerOf(original)
	values := map[string]string{
		"NOW": now.Format(time.RFC3339), "EVICT_BY": now.Add(15 * time.Minute).Format(time.RFC3339), "HASH": original.Labels["pod-template-hash"],
		"DEPLOYMENT": w.Name, "DEPLOYMENT_UID": string(testbed.Get(t, env, w.Deployment()).UID),
		"REPLICA_SET": replicaSet.Name, "REPLICA_SET_UID": string(replicaSet.UID),
	}
	applyPatch := func(object client.Object, template string) {
		patch := client.RawPatch(types.MergePatchType, []byte(os.Expand(template, func(name string) string { return values[name] })))
		if err := env.Client.Patch(t.Context(), object, patch, client.FieldOwner("nodemedic")); err != nil {
			t.Fatal(err)
		}
	}
	applyPatch(node.Object(), legacyNodePatch)
	applyPatch(original.DeepCopy(), legacyPodPatch)
	draintest.WaitForReplacements(t, env, w)
	return original
}

func TestPodReleasedByVersion020IsEvictedOrRestored(t *testing.T) {
	env.Reset(t)
	drainingNode, uncordonedNode := env.CreateNode(t), env.CreateNode(t)
	finishedWorkload, restoredWorkload := testbed.Workload{Name: "finished", PreferredNode: drainingNode, MinAvailable: 1}, testbed.Workload{Name: "restored", PreferredNode: uncordonedNode}
	env.CreateWorkloads(t, finishedWorkload, restoredWorkload)
	env.CreateNode(t)
	outages := env.WatchOutages(t, finishedWorkload, restoredWorkload)
	env.OverrideStartup(finishedWorkload.Name, testbed.WithFailingReadinessProbe())
	env.OverrideStartup(restoredWorkload.Name, testbed.WithFailingReadinessProbe())
	finishedPod, restoredPod := applyLegacyRelease(t, drainingNode, finishedWorkload), applyLegacyRelease(t, uncordonedNode, restoredWorkload)
	draintest.UncordonNode(t, env, uncordonedNode)

	done := draintest.InvokeAsync(startDrainer(t), testbed.ScheduledEvent())

	testbed.WaitUntil(t, "the released pods of "+restoredWorkload.Name+" to be restored", func() bool { return draintest.CountReleasedPods(t, env, restoredWorkload) == 0 })
	draintest.AssertRestored(t, env, restoredPod)
	expect.NotDeleted(t, env, finishedPod)
	env.OverrideStartup(finishedWorkload.Name)
	expect.Equal(t, "error", (<-done).Error, "")
	draintest.RunScheduleUntil(t, startDrainer(t), "the eviction", func() bool { return draintest.IsEvicted(t, env, finishedPod) })
	waitUntilMoved(t, outages, drainingNode, finishedWorkload)
	draintest.AssertNoDowntime(t, outages, finishedWorkload, restoredWorkload)
}
