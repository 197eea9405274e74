package proof

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	followedState = `[{` + newImage + `}] generation 2 {"version":1,"by":"follow","ids":["` + newImage + `"],"previous":["` + testbed.DefaultImage + `"],` +
		`"parameter":["` + newImage + `"],"selection":` + newTerms + `,"previousSelection":` + oldTerms + `}`
	newTerms = `{"amiSelectorTerms":[{"id":"` + newImage + `"}],"amiFamily":"AL2023"}`
	oldTerms = `{"amiSelectorTerms":[{"id":"` + testbed.DefaultImage + `"}],"amiFamily":"AL2023"}`
	// unverifiedHistory is in the format that version 0.1.0 stored.
	unverifiedHistory = `{"version":1,"by":"follow","ids":["` + newImage + `"],"previous":["` + testbed.DefaultImage + `"],"parameter":["` + newImage + `"]}`
	rolledBackState   = `[{` + testbed.DefaultImage + `}] generation 2 {"version":1,"by":"rollback","ids":["` + testbed.DefaultImage + `"],` +
		`"parameter":["` + newImage + `"],"rejected":["` + newImage + `"],"selection":` + oldTerms + `}`
	reapedState = "Node deleted; NodeClaim deleted; pod deleted; pod deleting Failed disrupted; volume deleted"
)

// crashJobs lists each job with its expected final state, regardless of faults. The run after a fault has the same
// payload.
var crashJobs = []struct {
	name          string
	role          testbed.Role
	build         func(t *testing.T, name string) task
	expected      string
	skippedFaults []fault
	repeatFails   bool // the same request fails once the work is complete
}{
	{name: "reap a Node", role: testbed.Reaper, build: newReapTask(nodeExists), expected: reapedState},
	{name: "reap orphaned volumes", role: testbed.Reaper, build: newReapTask(nodeDeleted), expected: reapedState},
	{name: "reap a NodeClaim without a Node", role: testbed.Reaper, build: newNodeClaimOnlyTask, expected: "NodeClaim deleted"},
	{name: "drain", role: testbed.Drainer, build: newSpotDrainTask, expected: drainedState},
	{name: "follow an AMI", role: testbed.NodeClass, build: newAMIUpdateTask, expected: followedState},
	{name: "roll back automatically", role: testbed.NodeClass, build: newAutomaticRollbackTask, expected: rolledBackState},
	{name: "roll back on request", role: testbed.NodeClass, build: newRequestedRollbackTask, expected: rolledBackState},
	// The nodeclass function's tests cover a crash after each write of a rescue.
	{name: "rescue", role: testbed.NodeClass, build: newRescueTask, expected: "a new class, same spec: true; budgets 1, annotations 0; saved copy deleted",
		skippedFaults: []fault{crashBefore, crashAfter}, repeatFails: true},
}

// describeObject formats the current state of object.
func describeObject(t *testing.T, kind string, object client.Object) string {
	object = object.DeepCopyObject().(client.Object)
	if !testEnv.Exists(t, object) {
		return kind + " deleted"
	}
	text := kind + " exists"
	if object.GetDeletionTimestamp() != nil {
		text = kind + " deleting"
	}
	appendIf := func(word string, condition bool) {
		if condition {
			text += " " + word
		}
	}
	switch o := object.(type) {
	case *corev1.Node:
		appendIf("cordoned", o.Spec.Unschedulable && strings.Contains(o.Annotations["nodemedic.io/cordon"], "interruption"))
		appendIf("excluded", o.Labels[corev1.LabelNodeExcludeBalancers] != "")
	case *corev1.Pod:
		text += " " + string(o.Status.Phase)
		appendIf("disrupted", slices.ContainsFunc(o.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget }))
	}
	return text
}

func joinStates(parts ...string) string { return strings.Join(parts, "; ") }

// initialNodeState says whether the Node exists when a reap task starts.
type initialNodeState int

const (
	nodeExists initialNodeState = iota
	nodeDeleted
)

func newReapTask(initial initialNodeState) func(*testing.T, string) task {
	return func(t *testing.T, name string) task {
		node := testEnv.CreateNode(t, testbed.WithTerminatedInstance())
		db := testEnv.CreatePod(t, node, testbed.WithOwnerKind("StatefulSet"))
		job := testEnv.CreatePod(t, node, testbed.WithOwnerKind("Job"), func(p *corev1.Pod) { p.Finalizers = []string{"batch.kubernetes.io/job-tracking"} })
		attachment := testEnv.CreateVolumeAttachment(t, node, testbed.Volume{Name: name, Handle: name})
		if initial == nodeDeleted {
			testEnv.ForceDelete(t, node.Object())
		}
		var markedUnused atomic.Bool
		return task{
			payload: testbed.TerminatedEvent(node.InstanceID),
			onWrite: func(write string) {
				if strings.Contains(write, "/nodes/"+node.Name+"/status") || strings.HasPrefix(write, "POST /api/v1/nodes") {
					markedUnused.Store(true)
				}
			},
			afterRun: func(injected fault, faultedCall string) {
				// Simulate the garbage collector, which deletes a placeholder.
				if object := node.Object(); testEnv.Exists(t, object) && object.Spec.ProviderID == "" {
					testEnv.Delete(t, object)
				}
				isDetached := markedUnused.Load() && !testEnv.Exists(t, newPodRef(db.Name))
				if isDetached {
					testEnv.ForceDelete(t, attachment.DeepCopy())
				}
				// Simulate the pod garbage collector, which deletes a pod whose Node was deleted. The reaper may leave
				// such a pod if the API server rejected its write, or if it crashed early and the volume was its only
				// reference to the Node's name.
				isRejected := injected == persistentError && strings.Contains(faultedCall, "/pods/"+job.Name) && !testEnv.Exists(t, node.Object())
				isUnreferenced := (injected == crashBefore || injected == crashAfter) && initial == nodeDeleted && isDetached
				if pod := newPodRef(job.Name); isRejected || isUnreferenced {
					testEnv.UpdateStatus(t, pod, func() {
						pod.Status.Phase, pod.Status.Conditions = corev1.PodFailed, []corev1.PodCondition{{Type: corev1.DisruptionTarget}}
					})
					testEnv.Delete(t, pod, client.GracePeriodSeconds(0))
				}
			},
			describeState: func() string {
				return joinStates(describeObject(t, "Node", node.Object()), describeObject(t, "NodeClaim", node.NodeClaim()),
					describeObject(t, "pod", db), describeObject(t, "pod", job), describeObject(t, "volume", attachment))
			},
		}
	}
}

func newNodeClaimOnlyTask(t *testing.T, _ string) task {
	node := testEnv.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNode())
	return task{payload: testbed.TerminatedEvent(node.InstanceID), describeState: func() string { return describeObject(t, "NodeClaim", node.NodeClaim()) }}
}

var historyTimeRegexp = regexp.MustCompile(`"at":"[^"]*",`)

// newFollowTask creates an EC2NodeClass that follows a parameter whose value is the new AMI.
func newFollowTask(t *testing.T, name string, edit func(*awsv1.EC2NodeClass)) task {
	parameter := "/" + name + "/ami"
	testEnv.AWS.PutParameter(fakeaws.Parameter{Name: parameter, Value: newImage})
	class := testEnv.CreateEC2NodeClass(t, name, edit, func(c *awsv1.EC2NodeClass) { c.Annotations[followAnnotation] = parameter })
	return task{
		payload: testbed.NewEvent("aws.ssm", "Parameter Store Change", time.Now(), fmt.Sprintf(`{"name":%q}`, parameter)),
		describeState: func() string {
			testbed.Get(t, testEnv, class)
			var terms []struct{ ID string }
			for _, term := range class.Spec.AMISelectorTerms {
				terms = append(terms, struct{ ID string }{term.ID})
			}
			return fmt.Sprintf("%v generation %d %s", terms, class.Generation, historyTimeRegexp.ReplaceAllString(class.Annotations["nodemedic.io/ami-history"], ""))
		},
	}
}

func newAMIUpdateTask(t *testing.T, name string) task {
	return newFollowTask(t, name, func(*awsv1.EC2NodeClass) {})
}

// newUnverifiedAMITask creates an EC2NodeClass that has just been updated to the new AMI.
func newUnverifiedAMITask(t *testing.T, name string) task {
	return newFollowTask(t, name, func(c *awsv1.EC2NodeClass) {
		c.Spec.AMISelectorTerms[0].ID = newImage
		c.Annotations["nodemedic.io/ami-history"] = unverifiedHistory
	})
}

func newAutomaticRollbackTask(t *testing.T, name string) task {
	rollback := newUnverifiedAMITask(t, name)
	testEnv.CreateNode(t, testbed.InNodePool(name, name), testbed.WithImage(newImage), testbed.WithUnregisteredNodeClaim(), testbed.WithAge(11*time.Minute))
	return rollback
}

func newRequestedRollbackTask(t *testing.T, name string) task {
	rollback := newUnverifiedAMITask(t, name)
	rollback.payload = fmt.Appendf(nil, `{"action":"rollback","nodeClass":%q}`, name)
	return rollback
}

func newRescueTask(t *testing.T, name string) task {
	old := testEnv.CreateEC2NodeClass(t, name, func(c *awsv1.EC2NodeClass) { c.Spec.UserData = new(userData) })
	pool := testEnv.CreateNodePool(t, name, name)
	testEnv.CreateNode(t, testbed.InNodePool(name, name), testbed.WithoutNode())
	testEnv.Delete(t, old)
	current := func() *awsv1.EC2NodeClass { return &awsv1.EC2NodeClass{Name: name} }
	return task{
		payload: fmt.Appendf(nil, `{"action":"rescue","nodeClass":%q}`, name),
		onWrite: func(write string) { // simulate Karpenter, which marks the new class Ready
			if class := current(); strings.HasPrefix(write, "POST") && strings.Contains(write, "ec2nodeclasses") {
				testEnv.UpdateStatus(t, class, func() { class.Status = *old.Status.DeepCopy() })
			}
		},
		describeState: func() string {
			class := current()
			if !testEnv.Exists(t, class) || class.UID == old.UID {
				return describeObject(t, "the old class", class)
			}
			testbed.Get(t, testEnv, pool)
			return joinStates(
				fmt.Sprint("a new class, same spec: ", marshalJSON(t, class.Spec) == marshalJSON(t, old.Spec)),
				fmt.Sprintf("budgets %d, annotations %d", len(pool.Spec.Disruption.Budgets), len(pool.Annotations)),
				describeObject(t, "saved copy", &corev1.Secret{Namespace: "nodemedic", Name: "rescue-" + string(old.UID)}))
		},
	}
}
