package fencer

import (
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	optOutLabel     = "nodemedic.io/ignore"
	doNotRepair     = "karpenter.sh/do-not-repair"
	doNotDisrupt    = "karpenter.sh/do-not-disrupt"
	zonalShiftTaint = "eks-arc-zonal-shift/impaired-zone"
)

// setNodeAnnotation sets key to "true" on the existing Node.
func setNodeAnnotation(t *testing.T, node *testbed.Node, key string) {
	object := node.Object()
	env.Update(t, object, func() { metav1.SetMetaDataAnnotation(&object.ObjectMeta, key, "true") })
}

// setNodeClaimAnnotation sets key to "true" on the existing NodeClaim.
func setNodeClaimAnnotation(t *testing.T, node *testbed.Node, key string) {
	nodeClaim := node.NodeClaim()
	env.Update(t, nodeClaim, func() { metav1.SetMetaDataAnnotation(&nodeClaim.ObjectMeta, key, "true") })
}

func withZonalShiftTaint() testbed.NodeOption {
	return testbed.EditNode(func(n *corev1.Node) {
		n.Spec.Unschedulable = true
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: zonalShiftTaint, Value: "true", Effect: corev1.TaintEffectNoSchedule})
	})
}

func TestGuardPreventsTermination(t *testing.T) {
	type setupFunc func(*testing.T, *testbed.Node)
	annotateNode := func(key string) setupFunc {
		return func(t *testing.T, n *testbed.Node) { setNodeAnnotation(t, n, key) }
	}
	annotateNodeClaim := func(key string) setupFunc {
		return func(t *testing.T, n *testbed.Node) { setNodeClaimAnnotation(t, n, key) }
	}
	withHostPath := func(v *corev1.PersistentVolume) {
		v.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/mnt/disk"}}
	}
	for name, test := range map[string]struct {
		option       testbed.NodeOption
		setup        setupFunc
		reason       report.Reason
		expectedText string // distinguishes the guards that share a reason
	}{
		"Node opted out":      {option: testbed.WithNodeLabel(optOutLabel, "true"), reason: report.Ignored},
		"NodeClaim opted out": {option: testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Labels[optOutLabel] = "true" }), reason: report.Ignored},

		"do-not-repair on Node":       {setup: annotateNode(doNotRepair), reason: report.NotFenceable, expectedText: doNotRepair},
		"do-not-repair on NodeClaim":  {setup: annotateNodeClaim(doNotRepair), reason: report.NotFenceable, expectedText: doNotRepair},
		"do-not-disrupt on Node":      {setup: annotateNode(doNotDisrupt), reason: report.NotFenceable, expectedText: doNotDisrupt},
		"do-not-disrupt on NodeClaim": {setup: annotateNodeClaim(doNotDisrupt), reason: report.NotFenceable, expectedText: doNotDisrupt},
		"scale-down-disabled": {
			setup: annotateNode("cluster-autoscaler.kubernetes.io/scale-down-disabled"), reason: report.NotFenceable, expectedText: "scale-down-disabled",
		},
		"exclude-from-remediation": {
			option: testbed.WithNodeLabel("remediation.medik8s.io/exclude-from-remediation", "true"), reason: report.NotFenceable, expectedText: "exclude-from-remediation",
		},
		"zonal shift taint on Node": {option: withZonalShiftTaint(), reason: report.NotFenceable, expectedText: zonalShiftTaint},
		"zonal shift taint on another Node of the zone": {
			setup: func(t *testing.T, _ *testbed.Node) {
				env.CreateNode(t, testbed.WithFutureHeartbeat(), withZonalShiftTaint())
			},
			reason: report.NotFenceable, expectedText: zonalShiftTaint,
		},
		"termination protection": {
			setup: func(_ *testing.T, n *testbed.Node) { env.AWS.ProtectFromTermination(n.InstanceID) }, reason: report.NotFenceable, expectedText: "termination protection",
		},
		"stop protection": {
			setup: func(_ *testing.T, n *testbed.Node) { env.AWS.ProtectFromStop(n.InstanceID) }, reason: report.NotFenceable, expectedText: "stop protection",
		},
		"Auto Mode instance": {option: testbed.EditInstance(func(i *fakeaws.Instance) { i.Managed = true }), reason: report.NotFenceable, expectedText: "Auto Mode"},
		"missing owner tag":  {option: testbed.EditInstance(func(i *fakeaws.Instance) { i.Tags = nil }), reason: report.NotFenceable, expectedText: "=owned"},
		"no replacement":     {option: testbed.WithoutNodeClaim(), reason: report.NotFenceable, expectedText: "no NodeClaim"},
		"pod opted out": {
			setup: func(t *testing.T, n *testbed.Node) {
				env.CreatePod(t, n, testbed.WithPodName("db-0"), testbed.WithPodLabel(optOutLabel, "true"))
			},
			reason: report.NotFenceable, expectedText: "default/db-0",
		},
		"mounted local volume": {
			setup: func(t *testing.T, n *testbed.Node) {
				env.CreatePod(t, n, testbed.WithVolume(env.CreateVolume(t, "disk", withHostPath)))
			},
			reason: report.NotFenceable, expectedText: "local volume disk",
		},
		"unmounted local volume": {
			setup: func(t *testing.T, n *testbed.Node) {
				env.CreateVolume(t, "disk", func(v *corev1.PersistentVolume) {
					v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
						MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{n.Name}}},
					}}}}
				})
			},
			reason: report.NotFenceable, expectedText: "local volume disk",
		},

		"recently started":       {option: testbed.EditInstance(func(i *fakeaws.Instance) { i.LaunchTime = time.Now() }), reason: report.NotHung},
		"Karpenter is rebooting": {setup: func(t *testing.T, n *testbed.Node) { env.MarkRebooting(t, n, 10*time.Minute) }, reason: report.NotHung, expectedText: "rebooting"},
		"recent heartbeat":       {setup: func(t *testing.T, n *testbed.Node) { env.RestartNode(t, n) }, reason: report.NotHung},
		"heartbeat under another Node name": {
			setup: func(t *testing.T, n *testbed.Node) {
				env.CreateNode(t, testbed.WithNodeName("listed-later"), testbed.WithInstanceID(n.InstanceID), testbed.WithoutNodeClaim(), testbed.WithoutInstance())
			},
			reason: report.NotHung,
		},
		"no Lease": {option: testbed.WithoutLease(), reason: report.Error, expectedText: "no Lease"},
	} {
		t.Run(name, func(t *testing.T) {
			resetCluster(t, 4)
			var options []testbed.NodeOption
			if test.option != nil {
				options = append(options, test.option)
			}
			node := createImpairedNode(t, options...)
			if test.setup != nil {
				test.setup(t, node)
			}
			function, auditOffset := startFencer(t), env.GetAuditOffset(t)

			function.TryInvoke(testbed.ScheduledEvent())
			entries := expect.DecodeResult(t, function.Invoke(t, buildFenceRequest(node))).Entries

			if len(entries) != 1 || entries[0].Reason != test.reason || entries[0].Object.Name != node.Name {
				t.Fatalf("expected one entry for Node %s with reason %s, got %+v", node.Name, test.reason, entries)
			}
			expect.Contains(t, entries[0].Message, test.expectedText)
			expect.Equal(t, "TerminateInstances calls", len(env.AWS.ListCalls("ec2:TerminateInstances")), 0)
			expect.NoWrites(t, env, auditOffset)
		})
	}
}

func TestInapplicableMarkersAllowTermination(t *testing.T) {
	resetCluster(t, 4)
	node := createImpairedNode(t, testbed.EditNode(func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, doNotRepair, "false") }))
	env.CreatePod(t, node, testbed.WithDoNotDisrupt())
	env.CreateNode(t, testbed.WithFutureHeartbeat(), testbed.WithoutNodeClaim(), inZone("us-west-2c"), withZonalShiftTaint())

	runSchedule(t)

	assertTerminated(t, node)
}

func TestFailedReadPreventsTermination(t *testing.T) {
	for _, deniedCall := range []string{
		"ec2:DescribeInstances", "ec2:DescribeInstanceStatus", "ec2:DescribeInstanceAttribute",
		"list leases", "list nodes", "list pods", "list persistentvolumes", "get nodeclaims", "get leases", "create leases", "patch nodes",
	} {
		t.Run(deniedCall, func(t *testing.T) {
			resetCluster(t, 4)
			createImpairedNode(t)
			env.AWS.SetHook(deniedCall, fakeaws.Deny)
			env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
				if e.Verb+" "+e.Path() == deniedCall {
					e.Respond(403, "not authorized")
				}
			})

			expect.Contains(t, startFencer(t).TryInvoke(testbed.ScheduledEvent()).Error, "not authorized")

			assertTerminated(t)
		})
	}
	t.Run("unknown state version", func(t *testing.T) {
		resetCluster(t, 4)
		createImpairedNode(t)
		invalidLease := newStateLease()
		invalidLease.Annotations = map[string]string{"nodemedic.io/fencer": `{"version":2}`}
		env.Create(t, invalidLease)

		expect.Contains(t, startFencer(t).TryInvoke(testbed.ScheduledEvent()).Error, "nodemedic/fencer cannot be read")

		assertTerminated(t)
	})
}

func TestUnreadableNodeClaimPreventsTermination(t *testing.T) {
	resetCluster(t, 4)
	createImpairedNode(t, testbed.EditInstance(func(i *fakeaws.Instance) { i.Tags["aws:autoscaling:groupName"] = "workers" }))
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Resource == "nodeclaims" {
			e.FailConversion()
		}
	})

	expect.Contains(t, startFencer(t).TryInvoke(testbed.ScheduledEvent()).Error, "conversion webhook")

	assertTerminated(t)
	expect.Equal(t, "TerminateInstances calls", len(env.AWS.ListCalls("ec2:TerminateInstances")), 0)
}

func TestHeartbeatOrVetoAtAnyStepCancelsTermination(t *testing.T) {
	for changeName, applyChange := range map[string]func(*testing.T, *testbed.Node){
		"Lease renewal": func(t *testing.T, n *testbed.Node) { env.SendHeartbeat(t, n) },
		"status update": func(t *testing.T, n *testbed.Node) {
			env.PatchStatus(t, n.Object(), `{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":"2001-01-01T00:00:00Z"}]}}`)
		},
		"Node veto":      func(t *testing.T, n *testbed.Node) { setNodeAnnotation(t, n, doNotRepair) },
		"NodeClaim veto": func(t *testing.T, n *testbed.Node) { setNodeClaimAnnotation(t, n, doNotRepair) },
		"NodeClaim opt-out": func(t *testing.T, n *testbed.Node) {
			nodeClaim := n.NodeClaim()
			env.Update(t, nodeClaim, func() { nodeClaim.Labels[optOutLabel] = "true" })
		},
		"Node opt-out": func(t *testing.T, n *testbed.Node) {
			object := n.Object()
			env.Update(t, object, func() { object.Labels[optOutLabel] = "true" })
		},
	} {
		for _, step := range []string{"list pods", "create leases", "patch nodes"} {
			t.Run(changeName+" before "+step, func(t *testing.T) {
				resetCluster(t, 4)
				node := createImpairedNode(t)
				applyOnce := sync.OnceFunc(func() { applyChange(t, node) })
				env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
					if e.Verb+" "+e.Path() == step {
						applyOnce()
					}
				})

				runSchedule(t)

				assertTerminated(t)
				expect.Equal(t, "annotation nodemedic.io/fenced", testbed.Get(t, env, node.Object()).Annotations["nodemedic.io/fenced"], "")
			})
		}
	}
}

func TestHourlyLimitAppliesAcrossRunsAndRequests(t *testing.T) {
	resetCluster(t, 8)
	first, second := createImpairedNode(t, testbed.WithHeartbeatAge(4*time.Minute)), createImpairedNode(t)

	expect.FindEntry(t, runSchedule(t), report.Finding, report.FenceLimitReached)
	backdateState(t, 59*time.Minute)
	expect.FindEntry(t, startFencer(t).Invoke(t, buildFenceRequest(second)), report.Finding, report.FenceLimitReached)
	assertTerminated(t, first)

	backdateState(t, 2*time.Minute)
	runSchedule(t)
	assertTerminated(t, first, second)
}

func TestConcurrentReservationsRespectHourlyLimit(t *testing.T) {
	for name, leaseExists := range map[string]bool{"create": false, "update": true} {
		t.Run(name, func(t *testing.T) {
			resetCluster(t, 8)
			nodes := []*testbed.Node{createImpairedNode(t), createImpairedNode(t)}
			if emptyLease := newStateLease(); leaseExists {
				emptyLease.Annotations = map[string]string{"nodemedic.io/fencer": `{"version":1}`}
				env.Create(t, emptyLease)
			}
			// The proxy blocks each write until both runs have read the state and found it below the limit.
			var readBarrier sync.WaitGroup
			readBarrier.Add(len(nodes))
			env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
				if e.IsWrite() && e.Resource == "leases" {
					readBarrier.Done()
					readBarrier.Wait()
				}
			})

			responses := env.StartLambdaPool(t, 2, testbed.Fencer).TryInvoke(buildFenceRequest(nodes[0]), buildFenceRequest(nodes[1]))

			expect.Equal(t, "terminations", len(listTerminatedIDs()), 1)
			expect.Contains(t, string(slices.Concat(responses[0].Body, responses[1].Body)), string(report.FenceLimitReached))
		})
	}
}

func TestDeniedTerminationConsumesNoReservation(t *testing.T) {
	resetCluster(t, 8)
	deniedNode, other := createImpairedNode(t, testbed.WithHeartbeatAge(4*time.Minute)), createImpairedNode(t)
	env.AWS.SetHook("ec2:TerminateInstances", func(call *fakeaws.Call) error {
		if slices.Contains(call.ListParam("InstanceId"), deniedNode.InstanceID) {
			return fakeaws.Deny(call)
		}
		return nil
	})

	expect.Contains(t, startFencer(t).TryInvoke(testbed.ScheduledEvent()).Error, deniedNode.Name, "UnauthorizedOperation")

	assertTerminated(t, other)
}

func TestNextRunResumesAfterCrashFollowingReservation(t *testing.T) {
	resetCluster(t, 4)
	node := createImpairedNode(t)
	proxy, killedFunction := env.StartAPIProxy(t), startFencer(t)
	proxy.SetHook(func(e *testbed.Exchange) {
		if e.Verb == "patch" && e.Resource == "nodes" {
			killedFunction.Kill()
		}
	})
	killedFunction.TryInvoke(testbed.ScheduledEvent())
	assertTerminated(t)
	proxy.SetHook(nil)

	runSchedule(t)

	assertTerminated(t, node)
}

func TestStaleLeaseReadPreventsTermination(t *testing.T) {
	resetCluster(t, 4)
	node := createImpairedNode(t)
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "get" && e.Resource == "leases" && e.Name == node.Name {
			e.Forward()
			time.Sleep(5500 * time.Millisecond)
		}
	})

	expect.Contains(t, startFencer(t).TryInvoke(testbed.ScheduledEvent()).Error, node.Name)

	assertTerminated(t)
}

func TestStateStoredByVersion020CountsAgainstHourlyLimit(t *testing.T) {
	resetCluster(t, 4)
	createImpairedNode(t)
	lease := newStateLease()
	lease.Annotations = map[string]string{"nodemedic.io/fencer": `{"version":1,"shares":[{"instanceId":"i-0123456789abcdef0","at":"` +
		time.Now().UTC().Format(time.RFC3339Nano) + `"}],"sightings":[{"instanceId":"i-0123456789abcdef0","silentSince":"2027-01-02T11:00:00Z","at":"2027-01-02T11:10:00.5Z"}]}`}
	env.Create(t, lease)

	expect.FindEntry(t, runSchedule(t), report.Finding, report.FenceLimitReached)

	assertTerminated(t)
}
