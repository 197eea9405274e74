package testbed

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// InstallManifests is equivalent to `kubectl apply -k infra/kubernetes`, and waits until the admission policies are enforced.
// Start already calls it, so only a test that has deleted one of those objects needs it.
func (env *Environment) InstallManifests(t TB) {
	t.Helper()
	requireNoError(t, env.installManifests())
}

func (env *Environment) installManifests() error {
	manifest, err := exec.Command(KubernetesBinary("kubectl"), "kustomize", filepath.Join(RepositoryRoot(), "infra", "kubernetes")).CombinedOutput()
	if err != nil {
		return fmt.Errorf("kubectl kustomize: %w\n%s", err, manifest)
	}
	if err := errors.Join(env.removeAddedPolicies(), env.applyManifest(string(manifest)), env.waitForPolicies()); err != nil {
		return err
	}
	installed, err := env.listPoliciesAndBindings()
	env.shippedPolicyUIDs = sets.New[types.UID]()
	for _, object := range installed {
		env.shippedPolicyUIDs.Insert(object.UID)
	}
	return err
}

func (env *Environment) listPoliciesAndBindings() (all []metav1.PartialObjectMetadata, err error) {
	for _, kind := range []string{"ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"} {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind(kind))
		if err := env.Client.List(ctx, &list); err != nil {
			return nil, err
		}
		for _, object := range list.Items {
			object.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind(kind))
			all = append(all, object)
		}
	}
	return all, nil
}

// removeAddedPolicies deletes the admission policies and bindings that are not part of infra/kubernetes.
func (env *Environment) removeAddedPolicies() error {
	all, err := env.listPoliciesAndBindings()
	if err != nil {
		return err
	}
	removed := false
	for _, object := range all {
		if env.shippedPolicyUIDs.Has(object.UID) {
			continue
		}
		if err := env.Client.Delete(ctx, &object); client.IgnoreNotFound(err) != nil {
			return err
		}
		removed = true
	}
	if !removed {
		return nil
	}
	return env.waitForPolicies()
}

const barrierPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE], resourceNames: [%[1]s]}]
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`

// WaitForPolicies waits until every earlier change to admission policies is enforced, which takes about a second.
func (env *Environment) WaitForPolicies(t TB) {
	t.Helper()
	requireNoError(t, env.waitForPolicies())
}

// waitForPolicies adds a barrier policy and waits until it denies a request. The API server applies policy changes in order.
func (env *Environment) waitForPolicies() error {
	barrier := metav1.ObjectMeta{Name: "barrier-" + string(uuid.NewUUID())}
	if err := env.applyManifest(fmt.Sprintf(barrierPolicy, barrier.Name)); err != nil {
		return err
	}
	err := pollUntil("the admission policies to be enforced", func() (bool, error) {
		_, err := env.Kube.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(ctx, &corev1.ConfigMap{ObjectMeta: barrier},
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && strings.Contains(err.Error(), "denied request"), nil
	})
	return errors.Join(err,
		env.Client.Delete(ctx, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: barrier}),
		env.Client.Delete(ctx, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: barrier}))
}
