package surge

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
)

var now = time.Date(2027, 1, 2, 15, 0, 0, 0, time.UTC)

type podOption = func(*corev1.Pod)

func setReady(p *corev1.Pod) {
	p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: p.CreationTimestamp}}
}

func setCrashLoop(p *corev1.Pod) {
	p.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
}

func withNode(name string) podOption { return func(p *corev1.Pod) { p.Spec.NodeName = name } }

// newManagedPod returns a pod of the ReplicaSet web-hash that was created age before now.
func newManagedPod(hash string, age time.Duration, options ...podOption) *corev1.Pod {
	p := &corev1.Pod{
		Labels: map[string]string{"app": "web", pod.HashLabel: hash}, CreationTimestamp: metav1.NewTime(now.Add(-age)), Spec: corev1.PodSpec{NodeName: "other"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web-" + hash, Controller: new(true)}},
	}
	for _, option := range options {
		option(p)
	}
	return p
}

// newReleasedPod returns a ready pod with a literal release record from ten seconds before now. replicas is omitted if it is "".
func newReleasedPod(name, evictBy, replicas string) *corev1.Pod {
	p := newManagedPod("abc", time.Hour, setReady, withNode("draining"))
	p.Name, p.UID, p.OwnerReferences[0].Kind, p.OwnerReferences[0].Name = name, types.UID(name), "Deployment", "web"
	if replicas != "" {
		replicas = `,"replicas":` + replicas
	}
	p.Annotations = map[string]string{
		"nodemedic.io/release": `{"at":"2027-01-02T14:59:50Z","evictBy":"2027-01-02T` + evictBy + `:00Z","deployment":"web","replicaSet":"web-abc","replicaSetUid":"1"` + replicas + `}`,
	}
	return p
}

func TestGetReplacement(t *testing.T) {
	only, oneOfTwo, urgent := newReleasedPod("a", "15:10", "1"), newReleasedPod("a", "15:10", "2"), newReleasedPod("urgent", "15:01", "2")
	unreadyPod := newReleasedPod("a", "15:10", "1")
	unreadyPod.Status.Conditions = nil
	starting, ready, sibling := newManagedPod("abc", 0), newManagedPod("abc", 0, setReady), newManagedPod("abc", time.Hour, setReady)
	onDrainingNode := newManagedPod("abc", 0, setReady, withNode("draining"))
	setQuotaFailure := func(d *appsv1.Deployment) {
		d.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: "quota"}}
	}
	type pods = []*corev1.Pod
	scheduledReplacement, replacedReplacement := Replacement{IsScheduled: true}, Replacement{IsAvailable: true, IsReady: true, IsScheduled: true}
	readyOnly, surplus := Replacement{IsReady: true, IsScheduled: true}, Replacement{IsAvailable: true, IsScheduled: true}

	for name, test := range map[string]struct {
		desiredReplicas int32
		pods            pods // the first is the target
		change          func(*appsv1.Deployment)
		expected        Replacement
	}{
		"no new pod":                             {1, pods{only}, nil, Replacement{}},
		"new pod is starting":                    {1, pods{only, starting}, nil, scheduledReplacement},
		"new pod is ready":                       {1, pods{only, ready}, nil, replacedReplacement},
		"a sibling is not a replacement":         {2, pods{oneOfTwo, sibling, starting}, nil, scheduledReplacement},
		"one replacement, the urgent pod":        {2, pods{urgent, oneOfTwo, ready, starting}, nil, replacedReplacement},
		"one replacement, the other pod":         {2, pods{oneOfTwo, urgent, ready, starting}, nil, scheduledReplacement},
		"within minReadySeconds":                 {1, pods{only, ready}, func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 10 }, readyOnly},
		"new pod is on a draining node":          {1, pods{only, onDrainingNode}, nil, readyOnly},
		"new pod is of a new revision":           {1, pods{only, newManagedPod("def", 0, setReady)}, nil, replacedReplacement},
		"a sibling was unready at the release":   {2, pods{only, newManagedPod("abc", time.Hour), ready}, nil, replacedReplacement},
		"an old pod of a new revision crashes":   {1, pods{only, newManagedPod("def", time.Hour, setCrashLoop), starting}, nil, scheduledReplacement},
		"a new pod of a new revision crashes":    {1, pods{only, newManagedPod("def", 0, setCrashLoop), starting}, nil, scheduledReplacement},
		"the replacement crashes":                {1, pods{only, newManagedPod("abc", 0, setCrashLoop)}, nil, Replacement{IsScheduled: true, IsCrashLooping: true}},
		"scaled up":                              {3, pods{only, ready, starting, starting}, nil, replacedReplacement},
		"scaled down":                            {1, pods{oneOfTwo, sibling}, nil, surplus},
		"a record with no replica count":         {2, pods{newReleasedPod("a", "15:10", ""), sibling, starting}, nil, scheduledReplacement},
		"the released pod is not ready":          {1, pods{unreadyPod, starting}, nil, Replacement{IsAvailable: true}},
		"the quota is full":                      {1, pods{only}, setQuotaFailure, Replacement{CreationFailure: "FailedCreate: quota"}},
		"the quota admitted this replacement":    {2, pods{urgent, oneOfTwo, starting}, setQuotaFailure, scheduledReplacement},
		"a ready replacement is never a failure": {2, pods{urgent, oneOfTwo, onDrainingNode, newManagedPod("abc", 0, setCrashLoop)}, setQuotaFailure, readyOnly},
	} {
		surgeContext, deployment := newContext(test.desiredReplicas, test.pods...)
		if test.change != nil {
			test.change(deployment)
		}
		if actual := surgeContext.GetReplacement(test.pods[0], 0, now); actual != test.expected {
			t.Errorf("%s: replacement is %+v, expected %+v", name, actual, test.expected)
		}
	}
	if !(Context{}).GetReplacement(only, 0, now).IsAvailable {
		t.Errorf("pod %s of a deleted Deployment: IsAvailable is false, expected true", only.Name)
	}
}
