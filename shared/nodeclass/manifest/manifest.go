// Package manifest parses the EC2NodeClasses of a manifest. It makes no API calls.
package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
)

// document is one object of a manifest, or a list of them.
type document struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        struct {
		metav1.ObjectMeta `json:",inline"`
		Continue          string `json:"continue"` // set only on a List
	} `json:"metadata"`
	Spec   karpenter.ClassSpec `json:"spec"`
	Status json.RawMessage     `json:"status"`
	Items  []json.RawMessage   `json:"items"`
}

// Manifest is the parsed content of one or more files.
type Manifest struct {
	// Classes contain only user-declared fields, without status or server-set metadata.
	Classes []*karpenter.NodeClass
	// SkippedObjects lists the objects of other kinds, each as "Kind name".
	SkippedObjects []string

	usage           resourceUsage
	names           sets.Set[string]
	skippedMetadata []metav1.PartialObjectMetadata
}

// Parse parses text as YAML or JSON. It returns an error unless text contains an EC2NodeClass.
func Parse(text string) (*Manifest, error) {
	manifest := &Manifest{}
	if err := manifest.Read(text); err != nil {
		return nil, err
	}
	if len(manifest.Classes) == 0 {
		return nil, errors.New(strings.TrimSuffix("the manifest has no EC2NodeClass, only "+report.JoinTruncated(manifest.SkippedObjects, 5), ", only "))
	}
	return manifest, nil
}

// Read adds the objects of one file. Its errors never quote userData.
func (m *Manifest) Read(text string) error {
	text = strings.TrimPrefix(text, "\ufeff")
	if err := m.usage.checkStructure(text); err != nil {
		return err
	}
	if m.names == nil {
		m.names = sets.New[string]()
	}
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096)
	for documentNumber := 1; ; documentNumber++ {
		var data json.RawMessage
		if err := decoder.Decode(&data); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return newSyntaxError(documentNumber, err)
		}
		if err := m.addDocument(data); err != nil {
			return fmt.Errorf("document %d of the manifest: %w", documentNumber, err)
		}
	}
}

// String serializes the manifest as a JSON List. Objects of other kinds retain only their kind and name.
func (m *Manifest) String() string {
	var items []json.RawMessage
	for _, class := range m.Classes {
		items = append(items, kube.MustMarshalJSON(class))
	}
	for _, other := range m.skippedMetadata {
		items = append(items, kube.MustMarshalJSON(other))
	}
	return fmt.Sprintf(`{"kind":"List","items":%s}`, kube.MustMarshalJSON(items))
}

// skipOtherKind records data as skipped if it is an object of another kind, and returns whether it did. A possibly misspelled
// or truncated class is not skipped, so that the mistake is reported.
func (m *Manifest) skipOtherKind(data json.RawMessage) bool {
	var object struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        struct{ Name string }
	}
	_ = json.Unmarshal(data, &object) // a non-string name is left empty
	isList := object.Kind == "List" || object.Kind == karpenter.ClassKind+"List"
	mayBeClass := strings.EqualFold(object.Kind, karpenter.ClassKind) || object.APIVersion == karpenter.ClassAPIVersion
	if isList || mayBeClass || object.Kind == "" || object.APIVersion == "" {
		return false
	}
	m.SkippedObjects = append(m.SkippedObjects, strings.TrimSpace(fmt.Sprintf("%.63s %.253s", object.Kind, object.Metadata.Name)))
	m.skippedMetadata = append(m.skippedMetadata, metav1.PartialObjectMetadata{TypeMeta: object.TypeMeta, Name: object.Metadata.Name})
	return true
}

// The matches the parser errors that never quote the input, which may contain userData.
var safeErrorPattern = regexp.MustCompile(`yaml: line \d+: [^\n]*|json: offset \d+: [^\n]*|unexpected EOF|exceeded max depth of \d+`)

func newSyntaxError(document int, err error) error {
	detail := cmp.Or(safeErrorPattern.FindString(err.Error()), "check its indentation and quotes")
	return fmt.Errorf("document %d of the manifest is not YAML or JSON: %s", document, detail)
}

func (m *Manifest) addDocument(data json.RawMessage) error {
	if len(data) == 0 || string(data) == "null" { // a document with only comments
		return nil
	}
	if data[0] != '{' {
		return errors.New("the document is not a Kubernetes object: pass the manifest's content, not its path")
	}
	if m.skipOtherKind(data) {
		return nil
	}
	var doc document
	strictErrs, err := strictjson.UnmarshalStrict(data, &doc)
	if err != nil {
		return err
	}
	if doc.Kind == "List" || doc.Kind == karpenter.ClassKind+"List" {
		for _, item := range doc.Items {
			if err := m.addDocument(item); err != nil {
				return err
			}
		}
		return nil
	}
	name := doc.Metadata.Name
	removeNulls(doc.Spec)
	_, isString := doc.Spec[karpenter.UserDataField].(string)
	switch {
	case doc.Kind != karpenter.ClassKind || doc.APIVersion != karpenter.ClassAPIVersion:
		return fmt.Errorf("unsupported kind %.60q and apiVersion %.60q: only %s of %s can be applied", doc.Kind, doc.APIVersion, karpenter.ClassKind, karpenter.ClassAPIVersion)
	case len(strictErrs) > 0: // a wrongly indented field would otherwise be removed from the class
		return fmt.Errorf("%.200w", strictErrs[0])
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		return fmt.Errorf("metadata.name %.80q is not a valid DNS subdomain name", name)
	case len(doc.Spec) == 0:
		return fmt.Errorf("EC2NodeClass %s has no spec", name)
	case doc.Spec[karpenter.UserDataField] != nil && !isString:
		return fmt.Errorf(`spec.userData of %s is not a string: start it with "userData: |"`, name)
	case m.names.Has(name):
		return fmt.Errorf("EC2NodeClass %s is in the manifest twice", name)
	}
	m.names.Insert(name)
	m.Classes = append(m.Classes, &karpenter.NodeClass{
		TypeMeta:    doc.TypeMeta,
		Name:        name,
		Labels:      doc.Metadata.Labels,
		Annotations: spec.FilterUserAnnotations(doc.Metadata.Annotations),
		Spec:        doc.Spec,
	})
	return nil
}

// removeNulls deletes null-valued keys recursively, so that an empty YAML key is equivalent to an absent one.
func removeNulls(value any) {
	switch value := value.(type) {
	case karpenter.ClassSpec:
		removeNulls(kube.Unstructured(value))
	case kube.Unstructured:
		maps.DeleteFunc(value, func(_ string, field any) bool { removeNulls(field); return field == nil })
	case []any:
		for _, item := range value {
			removeNulls(item)
		}
	}
}
