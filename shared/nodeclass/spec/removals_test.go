package spec

import (
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
)

func TestOmittedFieldIsRemovedOnlyIfManifestManagerOwnsIt(t *testing.T) {
	const bothTags, tagB = `{"f:spec":{"f:tags":{".":{},"f:a":{},"f:b":{}}}}`, `{"f:spec":{"f:tags":{"f:b":{}}}}`
	for name, test := range map[string]struct {
		managers map[string]string
		expected string
		filtered int
	}{
		"kubectl set them":   {map[string]string{"kubectl-client-side-apply": bothTags}, `{"role":"r","tags":null}`, 0},
		"Helm set them":      {map[string]string{"helm": bothTags}, `{"role":"r"}`, 2},
		"Helm shares one":    {map[string]string{"nodemedic": bothTags, "helm": tagB}, `{"role":"r","tags":{"a":null}}`, 1},
		"they are a default": {nil, `{"role":"r"}`, 0},
	} {
		liveClass := &karpenter.NodeClass{Spec: karpenter.ClassSpec{"role": "r", "tags": kube.Unstructured{"a": "1", "b": "2"}}}
		for manager, ownedFields := range test.managers {
			entry := metav1.ManagedFieldsEntry{Manager: manager}
			if err := json.Unmarshal([]byte(ownedFields), &entry.FieldsV1); err != nil {
				t.Fatal(err)
			}
			liveClass.ManagedFields = append(liveClass.ManagedFields, entry)
		}
		fields, removals := ComputeRemovals(liveClass, &karpenter.NodeClass{Spec: karpenter.ClassSpec{"role": "r"}})
		if actual := string(kube.MustMarshalJSON(fields["spec"])); actual != test.expected || len(removals.RetainedFields) != test.filtered {
			t.Errorf("%s: got spec %s and RetainedFields %q, expected %s and %d fields", name, actual, removals.RetainedFields, test.expected, test.filtered)
		}
	}
}
