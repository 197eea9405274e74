package policy

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

func testPodStatus(t *testing.T) {
	pod := env.CreatePod(t, env.CreateNode(t, testbed.WithFutureHeartbeat()), testbed.WithAppLabel("web"), func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue}, {Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	})
	const scheduled = `{type: PodScheduled, status: "True"}`
	const disrupted = `conditions: [` + scheduled + `, {type: Ready, status: "True"}, {type: DisruptionTarget, status: "True"}]`
	assertAdmission(t, newStatusPatcher(pod), []writeCase{
		{"drainer", `status: {` + disrupted + `}`, admitted},
		{"reaper", `status: {phase: Failed, ` + disrupted + `}`, admitted},
		{"reaper", `metadata: {labels: {app: payments}}`, "metadata may not be changed"},
		{"drainer", `metadata: {labels: null}`, "metadata may not be changed"},
		{"drainer", `metadata: {annotations: {a: b}}`, "metadata may not be changed"},
		{"drainer", `metadata: {finalizers: [example.com/finalizer]}`, "metadata may not be changed"},
		{"reaper", `status: {podIP: 10.0.0.9, podIPs: [{ip: 10.0.0.9}]}`, "only the conditions and the phase"},
		{"reaper", `status: {startTime: null}`, "only the conditions and the phase"},
		{"drainer", `status: {conditions: [` + scheduled + `, {type: Ready, status: "False"}]}`, "DisruptionTarget"},
		{"drainer", `status: {conditions: null}`, "DisruptionTarget"},
		{"reaper", `status: {phase: Succeeded}`, "may only be set to Failed"},
		{"drainer", `status: {phase: Failed}`, "may only be set to Failed"},
	})
}

// Owner references, and substrings of the messages of the rules of the policy nodemedic-pod-release.
const (
	replicaSetOwner = `{apiVersion: apps/v1, kind: ReplicaSet, name: web-abc, uid: "1", controller: true}`
	deploymentOwner = `{apiVersion: apps/v1, kind: Deployment, name: web, uid: "2", controller: true}`

	specDenial       = "spec and finalizers"
	annotationDenial = "annotation"
	releaseDenial    = "controller reference"
)

// createPodWithMetadata creates a pod with the labels, annotations and owner references in the YAML metadata.
func createPodWithMetadata(t *testing.T, metadata string) *corev1.Pod {
	return env.CreatePod(t, env.CreateNode(t, testbed.WithFutureHeartbeat()), testbed.WithOwnerKind(""), func(p *corev1.Pod) {
		requireNoError(t, yaml.Unmarshal([]byte(metadata), &p.ObjectMeta))
	})
}

// formatReleasePatch returns a patch that adds the release annotations and sets the owner references to owners.
func formatReleasePatch(owners string) string {
	return `metadata: {annotations: {nodemedic.io/release: "{}", karpenter.sh/do-not-disrupt: "true"}, ownerReferences: [` + owners + `]}`
}

// formatRestorePatch returns a patch that removes the release annotations, sets the owner references to owners, and merges labels.
func formatRestorePatch(owners, labels string) string {
	return `metadata: {annotations: {nodemedic.io/release: null, karpenter.sh/do-not-disrupt: null}, ownerReferences: [` + owners + `], labels: {` + labels + `}}`
}

func testPodRelease(t *testing.T) {
	pod := createPodWithMetadata(t, `{labels: {app: web, pod-template-hash: abc}, annotations: {team: a}, ownerReferences: [`+replicaSetOwner+`]}`)
	release := formatReleasePatch(deploymentOwner)
	assertAdmission(t, newDryRunPatcher(pod), []writeCase{
		{"drainer", release, admitted},
		{"drainer", formatReleasePatch(strings.Replace(deploymentOwner, "name: web", "name: other", 1)), releaseDenial},
		{"drainer", formatReleasePatch(strings.Replace(deploymentOwner, "Deployment", "DaemonSet", 1)), releaseDenial},
		{"drainer", formatReleasePatch(strings.Replace(deploymentOwner, "controller: true", "controller: false", 1)), releaseDenial},
		{"drainer", formatReleasePatch(deploymentOwner + `, {apiVersion: v1, kind: Node, name: nobody, uid: "3"}`), releaseDenial},
		{"drainer", formatReleasePatch(``), releaseDenial},
		{"drainer", `metadata: {ownerReferences: null}`, releaseDenial},
		{"drainer", `metadata: {annotations: {karpenter.sh/do-not-disrupt: "true"}}`, releaseDenial},
		{"drainer", strings.Replace(release, "annotations: {", "annotations: {team: b, ", 1), annotationDenial},
		{"drainer", `metadata: {annotations: {team: null}}`, annotationDenial},
		{"drainer", strings.Replace(release, "{", "{labels: {app: other}, ", 1), releaseDenial},
		// Version 0.2.0 released a pod with this label change.
		{"drainer", strings.Replace(release, "{", "{labels: {pod-template-hash: null, nodemedic.io/released: abc}, ", 1), releaseDenial},
		{"drainer", `metadata: {labels: {pod-template-hash: other}}`, releaseDenial},
		{"drainer", `metadata: {labels: {nodemedic.io/a: b}}`, releaseDenial},
		{"drainer", `spec: {containers: [{name: app, image: example.invalid/other}]}`, specDenial},
		{"drainer", `metadata: {finalizers: [example.com/finalizer]}`, specDenial},
	})
	statefulPod := createPodWithMetadata(t, `{labels: {pod-template-hash: abc}, ownerReferences: [`+strings.Replace(replicaSetOwner, "ReplicaSet", "StatefulSet", 1)+`]}`)
	assertAdmission(t, newDryRunPatcher(statefulPod), []writeCase{{"drainer", release, releaseDenial}})
}

const releaseAnnotations = `annotations: {nodemedic.io/release: "{}", karpenter.sh/do-not-disrupt: "true"}`

func testPodRestore(t *testing.T) {
	pod := createPodWithMetadata(t, `{labels: {app: web, pod-template-hash: abc}, `+releaseAnnotations+`, ownerReferences: [`+deploymentOwner+`]}`)
	assertAdmission(t, newDryRunPatcher(pod), []writeCase{
		{"drainer", formatRestorePatch(replicaSetOwner, ``), admitted},
		// If the release annotation is unreadable, the restore adds no owner, and the ReplicaSet adopts the pod by its labels.
		{"drainer", formatRestorePatch(``, ``), admitted},
		{"drainer", formatRestorePatch(strings.Replace(replicaSetOwner, "web-abc", "other-abc", 1), ``), releaseDenial},
		{"drainer", formatRestorePatch(strings.Replace(replicaSetOwner, "web-abc", "web-other", 1), ``), releaseDenial},
		{"drainer", formatRestorePatch(strings.Replace(replicaSetOwner, "ReplicaSet", "DaemonSet", 1), ``), releaseDenial},
		{"drainer", formatRestorePatch(replicaSetOwner, `app: other`), releaseDenial},
		{"drainer", formatRestorePatch(replicaSetOwner, `pod-template-hash: null`), releaseDenial},
	})
}

// testLegacyPodRestore checks the one label change that the drainer may make: the restore of a pod that version 0.2.0 released.
func testLegacyPodRestore(t *testing.T) {
	const restoredLabels = `pod-template-hash: abc, nodemedic.io/released: null`
	pod := createPodWithMetadata(t, `{labels: {app: web, nodemedic.io/released: abc}, `+releaseAnnotations+
		`, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: "2"}]}`)
	assertAdmission(t, newDryRunPatcher(pod), []writeCase{
		{"drainer", formatRestorePatch(replicaSetOwner, restoredLabels), admitted},
		{"drainer", formatRestorePatch(replicaSetOwner, restoredLabels+`, app: other`), releaseDenial},
		{"drainer", formatRestorePatch(replicaSetOwner, `pod-template-hash: other, nodemedic.io/released: null`), releaseDenial},
		{"drainer", formatRestorePatch(strings.Replace(replicaSetOwner, "web-abc", "other-abc", 1), restoredLabels), releaseDenial},
	})
}
