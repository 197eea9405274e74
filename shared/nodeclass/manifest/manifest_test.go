package manifest

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

const classYAML = `apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: workers
`

// padToLimit returns prefix followed by as many copies of fragment as fit in MaxBytes.
func padToLimit(prefix, fragment string) string {
	return prefix + strings.Repeat(fragment, (MaxBytes-len(prefix))/len(fragment))
}

func buildAliasTree() string {
	text := classYAML + "  a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for level := 1; level < 12; level++ {
		text += fmt.Sprintf("  a%d: &a%[1]d [%s]\n", level, strings.Repeat(fmt.Sprintf("*a%d, ", level-1), 8))
	}
	return text
}

func TestOversizedManifestIsRejectedInBoundedMemory(t *testing.T) {
	longScalar := classYAML + "  a: &a " + strings.Repeat("x", 80_000) + "\n"
	for name, test := range map[string]struct{ text, expected string }{
		"one key, 8,000 times":      {strings.Repeat("a: b\n", 8000), `line 2: mapping key "a" already defined at line 1`},
		"one key, up to the limit":  {strings.Repeat("a: b\n", maxValues/2-10), `mapping key "a" already defined`},
		"a key with a space":        {classYAML + "  tags:\n    Cost Center: a\n    'Cost Center': b\n", `line 8: mapping key "Cost Center" already defined at line 7`},
		"a key through an alias":    {classYAML + "  tags: {&k é: a, *k : b}\n", `mapping key "é" already defined`},
		"a key in JSON":             {`{"apiVersion":"karpenter.k8s.aws/v1","kind":"EC2NodeClass","spec":{"tags":{"a b":"1","a b":"2"}}}`, `duplicate field "spec.tags.a b"`},
		"a key in userData":         {classYAML + "  userData:\n    s3cr3t: a\n    s3cr3t: b\n", "userData is not a string"},
		"aliases of a long scalar":  {longScalar + "  b: [" + strings.Repeat("*a, ", 20_000) + "]\n", "too large once its YAML aliases are expanded"},
		"the same in each document": {strings.Repeat(longScalar+"  b: ["+strings.Repeat("*a, ", 20)+"]\n---\n", 30), "too large once its YAML aliases"},
		"aliases of aliases":        {buildAliasTree(), "too many values once its YAML aliases are expanded"},
		"an alias of itself":        {classYAML + "  a: &a [*a]\n", "nested too deeply"},
		"a long flow list":          {padToLimit(classYAML+"  a: [", "1,"), "too many values"},
		"a long block list":         {padToLimit(classYAML+"  a:\n", "  -\n"), "too many values"},
		"keys without values":       {classYAML + "  a: {" + strings.Repeat("a,", maxValues-100) + "}", "too many values"},
		"empty documents":           {padToLimit("", "---\n"), "too many values"},
		"deep YAML":                 {classYAML + "  a: " + strings.Repeat("[", 5000) + strings.Repeat("]", 5000), "nested too deeply"},
		"deeper YAML":               {classYAML + "  a: " + strings.Repeat("[", 50_000), "max depth"},
		"Lists within Lists":        {strings.Repeat(`{"kind":"List","items":[`, 4000) + strings.Repeat("]}", 4000), "nested too deeply"},
		"one byte too many":         {strings.Repeat("#", MaxBytes+1), "too large: the limit is " + LimitDescription},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Parse(test.text)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), test.expected) || len(err.Error()) > 300 || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("%s: got %.400v, expected %q", name, err, test.expected)
		}
		// The total allocation, including garbage, must fit in the function's memory.
		if allocatedMiB := (after.TotalAlloc - before.TotalAlloc) >> 20; allocatedMiB > 200 {
			t.Errorf("%s: allocated %d MiB, expected at most 200 MiB", name, allocatedMiB)
		}
	}
}

func TestManifestWithinLimitIsParsed(t *testing.T) {
	var text strings.Builder
	classes := 0
	for ; text.Len() < MaxBytes-20_000; classes++ {
		text.WriteString(strings.Replace(classYAML, "default", fmt.Sprint("c", classes), 1))
		text.WriteString("  userData: |\n" + strings.Repeat("    echo 'one, two' >> /etc/a-file\n", 400) + "---\n")
	}
	if parsedManifest, err := Parse(text.String()); err != nil || len(parsedManifest.Classes) != classes {
		t.Errorf("expected %d classes: %v", classes, err)
	}
}

func TestLimitAppliesAcrossFiles(t *testing.T) {
	for name, text := range map[string]string{
		"as written":    strings.Repeat("#", MaxBytes*2/3),
		"once expanded": "{apiVersion: v1, kind: ConfigMap, a: &a " + strings.Repeat("x", MaxBytes/30) + ", b: [" + strings.Repeat("*a, ", 20) + "]}",
	} {
		var combined Manifest
		if first, second := combined.Read(text), combined.Read(text); first != nil || !strings.Contains(fmt.Sprint(second), "too large") {
			t.Errorf(`%s: two calls of Read returned %v and %v, expected nil and a "too large" error`, name, first, second)
		}
	}
}
