package ami

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/nodeclass/alias"
	"github.com/nodemedic/nodemedic/shared/nodeclass/inventory"
)

func TestCanLaunchAccelerators(t *testing.T) {
	type requirements = []corev1.NodeSelectorRequirement
	newRequirement := func(key string, operator corev1.NodeSelectorOperator, values ...string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: key, Operator: operator, Values: values}
	}
	for name, test := range map[string]struct {
		requirements requirements
		expected     bool
	}{
		"no requirement":               {nil, true},
		"unaccelerated categories":     {requirements{newRequirement(categoryLabel, "In", "c", "m", "r", "t", "i", "d")}, false},
		"a GPU category":               {requirements{newRequirement(categoryLabel, "In", "c", "g")}, true},
		"some GPU categories excluded": {requirements{newRequirement(categoryLabel, "NotIn", "g", "p")}, true},
		"all categories excluded":      {requirements{newRequirement(categoryLabel, "NotIn", "g", "gr", "p", "dl", "inf", "trn")}, false},
		"unaccelerated families":       {requirements{newRequirement(familyLabel, "In", "m7g", "i4i", "d3")}, false},
		"an Inferentia type":           {requirements{newRequirement(corev1.LabelInstanceTypeStable, "In", "m5.large", "inf2.xlarge")}, true},
		"no GPU, but Neuron":           {requirements{newRequirement(karpenter.GPUCountLabel, "DoesNotExist")}, true},
		"neither GPU nor Neuron":       {requirements{newRequirement(karpenter.GPUCountLabel, "DoesNotExist"), newRequirement(karpenter.AcceleratorCountLabel, "DoesNotExist")}, false},
	} {
		pool := &karpenter.NodePool{}
		pool.Spec.Template.Spec.Requirements = test.requirements
		if actual := canLaunchAccelerators(pool, alias.NVIDIA) || canLaunchAccelerators(pool, alias.Neuron); actual != test.expected {
			t.Errorf("%s: canLaunchAccelerators is %t, expected %t", name, actual, test.expected)
		}
	}
}

func TestClassifyNodeClaimsAppliesJoinTimeouts(t *testing.T) {
	now := time.Now()
	minutesAgo := func(minutes int) time.Time { return now.Add(-time.Duration(minutes) * time.Minute) }
	for name, test := range map[string]struct {
		nodeClaim    inventory.NodeClaim
		isWindows    bool
		waitingSince time.Time
		failing      bool
	}{
		"not launched":                        {nodeClaim: inventory.NodeClaim{}},
		"within the timeout":                  {nodeClaim: inventory.NodeClaim{LaunchedAt: minutesAgo(9)}},
		"never registered":                    {nodeClaim: inventory.NodeClaim{LaunchedAt: minutesAgo(10)}, failing: true},
		"never initialized":                   {nodeClaim: inventory.NodeClaim{LaunchedAt: minutesAgo(10), Registered: true}, failing: true},
		"initialized":                         {nodeClaim: inventory.NodeClaim{LaunchedAt: minutesAgo(99), Registered: true, Initialized: true}},
		"Windows, within the timeout":         {nodeClaim: inventory.NodeClaim{LaunchedAt: minutesAgo(29), Registered: true}, isWindows: true},
		"Windows, timed out":                  {nodeClaim: inventory.NodeClaim{LaunchedAt: minutesAgo(30), Registered: true}, isWindows: true, failing: true},
		"a GPU driver, within the timeout":    {nodeClaim: inventory.NodeClaim{LaunchedAt: minutesAgo(20), Registered: true, Accelerated: true}},
		"metal, first launch":                 {nodeClaim: inventory.NodeClaim{LaunchedAt: minutesAgo(14), Metal: true}, waitingSince: minutesAgo(14)},
		"metal, third launch, recent":         {nodeClaim: inventory.NodeClaim{LaunchedAt: minutesAgo(5), Metal: true}, waitingSince: minutesAgo(35)},
		"metal, third launch, timed out":      {nodeClaim: inventory.NodeClaim{LaunchedAt: minutesAgo(11), Metal: true}, waitingSince: minutesAgo(41), failing: true},
		"metal, third launch, has registered": {nodeClaim: inventory.NodeClaim{LaunchedAt: minutesAgo(11), Metal: true, Registered: true}, waitingSince: minutesAgo(41)},
	} {
		test.nodeClaim.ImageID = "new"
		if actual := classifyNodeClaims(inventory.NodeClaims{test.nodeClaim}, []string{"new"}, test.isWindows, test.waitingSince, now); (len(actual.failing) > 0) != test.failing {
			t.Errorf("%s: classifyNodeClaims returned %+v, expected failing to be %t", name, actual, test.failing)
		}
	}
}

func TestDetectDivergence(t *testing.T) {
	selectAlias := func(alias string) *karpenter.AMISelection { return new(karpenter.AMISelection{}.WithAlias(alias)) }
	const pinned, latest = "al2023@v2", "al2023@latest"
	newHistory := func(alias string, ids ...string) history {
		return history{Version: 1, Selection: selectAlias(alias), IDs: ids, PreviousIDs: []string{"old"}}
	}
	for name, test := range map[string]struct {
		history    history
		alias      string
		status     []string
		generation int64 // observedGeneration of AMIsReady; the class's generation is 2
		expected   divergence
	}{
		"no history":                    {history{}, pinned, []string{"a"}, 2, divergenceNoHistory},
		"as recorded":                   {newHistory(pinned, "a", "b"), pinned, []string{"a"}, 2, divergenceNone},
		"stale status":                  {newHistory(pinned, "a"), pinned, []string{"old"}, 1, divergenceNone},
		"stale status on Karpenter 1.0": {newHistory(pinned, "a"), pinned, []string{"old"}, 0, divergenceNone},
		"other terms":                   {newHistory(pinned, "a"), "al2023@v3", []string{"a"}, 1, divergenceTermsChanged},
		"newly resolved":                {newHistory(pinned), pinned, []string{"a"}, 2, divergenceAMIsResolved},
		"unrecognized variant":          {newHistory(pinned, "a"), pinned, []string{"a", "b"}, 2, divergenceAMIsResolved},
		"Kubernetes was upgraded":       {newHistory(pinned, "a"), pinned, []string{"b"}, 2, divergenceAMIsChanged},
		"one new AMI under @latest":     {newHistory(latest, "a", "b"), latest, []string{"a", "c"}, 0, divergenceAMIsChanged},
	} {
		class := &karpenter.NodeClass{Spec: karpenter.ClassSpec{}.WithAMIs(*selectAlias(test.alias))}
		class.Generation = 2
		class.Status.Conditions = []metav1.Condition{{Type: "AMIsReady", ObservedGeneration: test.generation}}
		for _, id := range test.status {
			class.Status.AMIs = append(class.Status.AMIs, karpenter.ResolvedAMI{ID: id})
		}
		if actual, _ := test.history.detectDivergence(class); actual != test.expected {
			t.Errorf("%s: got %d, expected %d", name, actual, test.expected)
		}
	}
}
