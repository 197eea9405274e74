// Package policy tests which writes the admission policies in infra/kubernetes deny, against a real API server.
// Every other end-to-end test runs under the same policies, which shows that they admit the writes that the functions need.
package policy

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

var env *testbed.Environment

func TestMain(m *testing.M) { testbed.RunMain(m, &env, testbed.Options{NoAudit: true}) }

// admitted is the denial of a writeCase that must be admitted.
const admitted = ""

// writeCase is one request and its expected admission result.
type writeCase struct {
	groups string // the caller's groups, without "nodemedic:" and separated by spaces
	body   string // YAML: a merge patch, or an object to create
	denial string // a substring of the message of the rule that denies the request
}

// newImpersonatingClient returns a client in the group nodemedic:NAME for each space-separated name in functions.
// It is also in system:masters, so only an admission policy can deny its requests.
func newImpersonatingClient(t testing.TB, functions string) client.Client {
	t.Helper()
	config := rest.CopyConfig(env.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "tester", Groups: []string{"system:masters"}}
	for function := range strings.FieldsSeq(functions) {
		config.Impersonate.Groups = append(config.Impersonate.Groups, "nodemedic:"+function)
	}
	c, err := client.New(config, client.Options{Mapper: env.Client.RESTMapper()})
	requireNoError(t, err)
	return c
}

func (w writeCase) buildPatch(t testing.TB) client.Patch {
	t.Helper()
	body, err := yaml.YAMLToJSON([]byte(w.body))
	requireNoError(t, err)
	return client.RawPatch(types.MergePatchType, body)
}

// sender sends the request w with the client c.
type sender func(t *testing.T, c client.Client, w writeCase) error

// newDryRunPatcher sends dry-run patches, so that all cases can share object. Admission evaluates them like real writes.
func newDryRunPatcher(object client.Object) sender {
	return func(t *testing.T, c client.Client, w writeCase) error {
		return c.Patch(t.Context(), copyObject(object), w.buildPatch(t), client.DryRunAll)
	}
}

func newPatcher(object client.Object) sender {
	return func(t *testing.T, c client.Client, w writeCase) error {
		return c.Patch(t.Context(), copyObject(object), w.buildPatch(t))
	}
}

func newStatusPatcher(object client.Object) sender {
	return func(t *testing.T, c client.Client, w writeCase) error {
		return c.Status().Patch(t.Context(), copyObject(object), w.buildPatch(t), client.DryRunAll)
	}
}

// newCreator sends dry-run creates of the YAML in template, with the case's body substituted for %s.
func newCreator(template string) sender {
	return func(t *testing.T, c client.Client, w writeCase) error {
		var object unstructured.Unstructured
		requireNoError(t, yaml.Unmarshal(fmt.Appendf(nil, template, w.body), &object))
		return c.Create(t.Context(), &object, client.DryRunAll)
	}
}

func copyObject(object client.Object) client.Object { return object.DeepCopyObject().(client.Object) }

// assertAdmission sends each of writes and checks the result. A write that is denied to nodemedic's groups must be admitted for other users.
func assertAdmission(t *testing.T, send sender, writes []writeCase) {
	t.Helper()
	for _, w := range writes {
		err := send(t, newImpersonatingClient(t, w.groups), w)
		if w.denial == admitted {
			if err != nil {
				t.Errorf("groups %s, body %s: got error %v, expected the write to be admitted", w.groups, w.body, err)
			}
			continue
		}
		_, message, _ := strings.Cut(fmt.Sprint(err), "denied request: ")
		if !strings.Contains(message, w.denial) {
			t.Errorf("%s, %s: expected a denial with %q, got %v", w.groups, w.body, w.denial, err)
			continue
		}
		denialMessages.Insert(message)
		if err := send(t, client.NewDryRunClient(newImpersonatingClient(t, "other-user")), w); err != nil {
			t.Errorf("user other-user, body %s: got error %v, expected the write to be admitted", w.body, err)
		}
	}
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
