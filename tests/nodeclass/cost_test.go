package nodeclass_test

import (
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/event"
)

// Each spec is applied over the one before it, and Karpenter's own function hashes what the server stored.
func TestPredictedReplacementsAgreeWithKarpentersHash(t *testing.T) {
	runner := setUpFunction(t)
	runner.applyManifest(buildManifest("default", oldAMI)).assertEntries(applied)
	env.CreateNode(t)
	const root, data = "{deviceName: /dev/xvda, ebs: {volumeSize: 20Gi}}", "{deviceName: /dev/xvdb, ebs: {volumeSize: 1Ti}}"
	disks := func(items ...string) string { return "blockDeviceMappings: [" + strings.Join(items, ",") + "]" }
	softEviction := func(period string) string {
		return "kubelet: {evictionSoft: {memory.available: 5%}, evictionSoftGracePeriod: {memory.available: " + period + "}}"
	}
	driftCounts := map[bool]int{}
	for _, extraSpec := range []string{
		"ipPrefixCount: 1", "ipPrefixCount: 2", "tags: {a: b}", "tags: {a: c}", "tags: {}", "",
		"detailedMonitoring: false", "detailedMonitoring: true", "associatePublicIPAddress: false", `userData: ""`, userDataLine,
		disks(root, data), disks(data, root), disks(strings.Replace(data, "1Ti", "1024Gi", 1), root),
		disks(data, strings.Replace(root, "{", "{rootVolume: false, ", 1)), disks(data, strings.Replace(root, "{", "{rootVolume: true, ", 1)),
		softEviction("1m"), softEviction("60s"), softEviction("61s"), "kubelet: {maxPods: 0}", "kubelet: {}",
		"kubelet: {clusterDNS: [10.0.0.1, 10.0.0.2]}", "kubelet: {clusterDNS: [10.0.0.2, 10.0.0.1]}",
		"metadataOptions: {httpTokens: optional}", "instanceStorePolicy: RAID0", "context: x", "placementGroupSelector: {name: g}",
		"cpuOptions: {nestedVirtualization: enabled}", "connectionTracking: {udpTimeout: 30}",
		"", "amiDriftAction: ReplaceRootVolume", "enclaveOptions: {enabled: false}", "enclaveOptions: {enabled: true}",
	} {
		before := getClass(t, "default").Hash(nil)
		entry := runner.applyManifest(buildManifest("default", oldAMI, extraSpec)).assertEntries(applied).entries[0]
		drifts := getClass(t, "default").Hash(nil) != before
		driftCounts[drifts]++
		if isDriftPredicted := len(entry.Replaces) > 0; isDriftPredicted != drifts {
			t.Errorf("predicted drift is %t, expected %t from Karpenter's hash, for\n%s", isDriftPredicted, drifts, entry.Diff)
		}
	}
	if driftCounts[true] < 5 || driftCounts[false] < 5 {
		t.Errorf("expected at least 5 drifting and 5 non-drifting changes, got %v", driftCounts)
	}
}

// Karpenter 1.14 parses the kubelet's settings before it hashes them, and 1.16 hashes their text.
func TestVersionDependentKubeletChangeHasUpperBoundCost(t *testing.T) {
	runner := setUpFunction(t)
	runner.applyManifest(buildManifest("default", oldAMI)).assertEntries(applied)
	env.CreateNode(t)
	runner.applyManifest(buildManifest("default", oldAMI, "kubelet: {}")).assertContains("up to 1 node")
	runner.applyManifest(buildManifest("default", oldAMI, "kubelet: {clusterDNS: [10.0.0.1, 10.0.0.2]}")).assertContains("replaces 1 node")
	runner.applyManifest(buildManifest("default", oldAMI, "kubelet: {clusterDNS: [10.0.0.2, 10.0.0.1]}")).assertContains("up to 1 node")
}

func TestSelectorOrFamilyChangeCostMatchesKarpenterDrift(t *testing.T) {
	runner := setUpFunction(t)
	runner.applyManifest(buildManifest("default", oldAMI)).assertEntries(applied)
	node := env.CreateNode(t)
	plan := func(old, replacement string) runResult {
		return runner.sendRequest(event.Request{Action: event.Apply, DryRun: true, Manifest: strings.Replace(buildManifest("default", oldAMI), old, replacement, 1)})
	}
	plan("discovery: demo", "discovery: other").assertReplacements("default=1").assertContains("up to 1 node")
	plan("id: "+oldAMI, "name: golden-*").assertReplacements("default=1").assertContains("up to 1 node")
	publishRelease(januaryAlias)
	plan("id: "+oldAMI, "alias: al2023@latest").assertReplacements("default=1").assertContains("replaces 1 node")
	plan("id: "+oldAMI, "id: "+oldAMI+"\n    - id: "+newAMI).assertContains("up to 1 node")
	plan("id: "+oldAMI, "id: "+oldAMI+"\n    - id: "+armAMI).assertReplacements().assertContains("no node is replaced")
	plan("AL2023", "Custom").assertReplacements("default=1").assertContains("replaces 1 node")
	markDrifted(t, node)
	plan("AL2023", "Custom").assertContains("up to 1 node")
}

func TestUpdateFromAliasToIDsSetsFamilyAndPreservesHash(t *testing.T) {
	for alias, family := range map[string]string{
		"al2023@latest": "AL2023", "al2@v20250101": "AL2", "bottlerocket@latest": "Bottlerocket", "windows2022@latest": "Windows2022",
	} {
		runner := setUpFunction(t)
		class := env.CreateEC2NodeClass(t, "default", withAlias(alias))
		env.CreateNode(t)
		runner.requestAction(event.SetAMI, oldAMI).assertEntries("changed AMISet").assertWrites(patchClass).assertReplacements().assertContains("+ spec.amiFamily")
		after := getClass(t, "default")
		assertEqual(t, "family", *after.Spec.AMIFamily, family)
		assertEqual(t, "hash", after.Hash(nil), class.Hash(nil))
		assertAMIs(t, "default", oldAMI)
	}
}

func withAlias(alias string) func(*awsv1.EC2NodeClass) {
	return func(c *awsv1.EC2NodeClass) {
		c.Spec.AMIFamily, c.Spec.AMISelectorTerms = nil, []awsv1.AMISelectorTerm{{Alias: alias}}
	}
}
