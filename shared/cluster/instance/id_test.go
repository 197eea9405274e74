package instance_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

const id = "i-0123456789abcdef0"

func TestParseIDAcceptsOnlyWellFormedIDs(t *testing.T) {
	for _, valid := range []string{id, "i-0123abcd"} {
		if actual, err := instance.ParseID(valid); err != nil || string(actual) != valid {
			t.Errorf("ParseID(%q) returned %q and error %v, expected the input", valid, actual, err)
		}
	}
	for _, invalid := range []string{
		"", "i-", "i-*", "i-0123abc?", "i-0123abc", "i-0123abcde", id + "0", id + "\n", " " + id, strings.ToUpper(id), "mi-0123456789abcdef0",
		id + "," + id, strings.Repeat("i", 1<<20),
	} {
		if _, err := instance.ParseID(invalid); err == nil || !strings.Contains(err.Error(), "is not an instance id") || len(err.Error()) > 200 {
			t.Errorf(`ParseID(%.40q) returned error %.300v, expected "is not an instance id" in at most 200 bytes`, invalid, err)
		}
	}
}

func TestExtractIDsMatchesOnlyWholeWords(t *testing.T) {
	actual := instance.ExtractIDs("The instance IDs '" + id + ", i-0123abcd' do not exist, nor ami-0123abcd or " + id + "1")
	if expected := []instance.ID{id, "i-0123abcd"}; !slices.Equal(actual, expected) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}

// providerIDs maps each input to its expected result. The zero value means that the input is rejected.
var providerIDs = map[string]instance.ProviderID{
	"aws:///us-west-2a/" + id:            {Zone: "us-west-2a", ID: id},
	"aws:///us-west-2-lax-1a/i-0123abcd": {Zone: "us-west-2-lax-1a", ID: "i-0123abcd"},
	"aws:////" + id:                      {ID: id},

	"":                               {},
	id:                               {},
	"aws:///" + id:                   {},
	"aws:///us-west-2a/i-*":          {},
	"aws:///us-west-2a/" + id + "/":  {},
	"aws:///us-west-2a/" + id + "\n": {},
	"kwok-aws:///us-west-2a/" + id:   {},
	"aws:///us-west-2a/0123456789/fargate-ip-10-0-0-1.ec2.internal": {},
	"aws:///usw2-az1/sagemaker/cluster/hyperpod-abc-" + id:          {},
	"eks-hybrid:///us-west-2/demo/" + id:                            {},
}

func TestParseProviderIDAcceptsOnlyEC2(t *testing.T) {
	for text, expected := range providerIDs {
		if actual, ok := instance.ParseProviderID(text); actual != expected || ok != (expected.ID != "") {
			t.Errorf("ParseProviderID(%q) returned %+v and %t, expected %+v", text, actual, ok, expected)
		}
	}
}

func FuzzParseProviderID(f *testing.F) {
	for text := range providerIDs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// An independent implementation of the rule, without a regular expression.
		rest, isAWS := strings.CutPrefix(text, "aws:///")
		zone, lastSegment, _ := strings.Cut(rest, "/")
		digits, isInstance := strings.CutPrefix(lastSegment, "i-")
		isPlainEC2 := isAWS && isInstance && (len(digits) == 8 || len(digits) == 17) &&
			strings.Trim(digits, "0123456789abcdef") == "" && strings.Trim(zone, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
		if actual, ok := instance.ParseProviderID(text); ok != isPlainEC2 || ok && (actual.Zone != zone || string(actual.ID) != lastSegment) {
			t.Errorf("ParseProviderID(%q) returned %+v and %t, expected zone %q, ID %q and %t", text, actual, ok, zone, lastSegment, isPlainEC2)
		}
	})
}

func TestIsInRegion(t *testing.T) {
	for zone, expected := range map[string]bool{
		"us-west-2a": true, "us-west-2-lax-1a": true, "us-west-21a": false, "us-west-1a": false, "us-west-2": false, "usw2-az1": false, "": false,
	} {
		if provider := (instance.ProviderID{Zone: zone}); provider.IsInRegion("us-west-2") != expected || provider.IsInRegion("") {
			t.Errorf("%q: expected %v", zone, expected)
		}
	}
}

func TestEveryStateButTerminatedIsAlive(t *testing.T) {
	for state, expected := range map[instance.State]bool{
		"pending": true, "running": true, "stopping": true, "stopped": true, "shutting-down": true, "a-new-state": true, "terminated": false, "": false,
	} {
		if state.IsAlive() != expected {
			t.Errorf("%q: expected %v", state, expected)
		}
	}
}

func TestMayBelongToIsFalseOnlyWithTags(t *testing.T) {
	for tag, expected := range map[[2]string]bool{
		{"kubernetes.io/cluster/demo", "shared"}: true, {"eks:eks-cluster-name", "demo"}: true, {"eks:cluster-name", "demo"}: true,
		{"kubernetes.io/cluster/demo-2", "owned"}: false, {"eks:cluster-name", "Demo"}: false, {"Name", "demo"}: false,
	} {
		if (instance.Instance{Tags: map[string]string{tag[0]: tag[1]}}).MayBelongTo("demo") != expected {
			t.Errorf("%v: expected %v", tag, expected)
		}
	}
	if !(instance.Instance{}).MayBelongTo("demo") {
		t.Error("MayBelongTo is false for an instance without tags, expected true")
	}
}
