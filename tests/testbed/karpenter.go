package testbed

import (
	"cmp"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func newNodeClassRef(name string) *karpv1.NodeClassReference {
	return &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: name}
}

func newRequirements() []karpv1.NodeSelectorRequirementWithMinValues {
	return []karpv1.NodeSelectorRequirementWithMinValues{{Key: corev1.LabelOSStable, Operator: corev1.NodeSelectorOpIn, Values: []string{"linux"}}}
}

// CreateEC2NodeClass creates a Ready EC2NodeClass with Karpenter's finalizer, pinned to DefaultImage.
// edits can modify any field, including the status, before it is created.
func (env *Environment) CreateEC2NodeClass(t TB, name string, edits ...func(*awsv1.EC2NodeClass)) *awsv1.EC2NodeClass {
	t.Helper()
	discovery := map[string]string{"karpenter.sh/discovery": ClusterName}
	nodeClass := applyEdits(&awsv1.EC2NodeClass{
		Name: name, Labels: map[string]string{}, Annotations: map[string]string{}, Finalizers: []string{awsv1.TerminationFinalizer},
		Spec: awsv1.EC2NodeClassSpec{
			Role:                       "KarpenterNodeRole-" + ClusterName,
			AMIFamily:                  new(awsv1.AMIFamilyAL2023),
			AMISelectorTerms:           []awsv1.AMISelectorTerm{{ID: DefaultImage}},
			SubnetSelectorTerms:        []awsv1.SubnetSelectorTerm{{Tags: discovery}},
			SecurityGroupSelectorTerms: []awsv1.SecurityGroupSelectorTerm{{Tags: discovery}},
		},
		Status: awsv1.EC2NodeClassStatus{
			AMIs:            []awsv1.AMI{ResolvedAMI(DefaultImage, "amd64")},
			InstanceProfile: ClusterName + "_" + name,
			Conditions: newTrueConditions(metav1.Now(), awsv1.ConditionTypeAMIsReady, awsv1.ConditionTypeSubnetsReady, awsv1.ConditionTypeSecurityGroupsReady,
				awsv1.ConditionTypeInstanceProfileReady, awsv1.ConditionTypeValidationSucceeded, status.ConditionReady),
		},
	}, edits)
	env.Create(t, nodeClass)
	return nodeClass
}

// ResolvedAMI returns an entry of an EC2NodeClass's status.amis. architecture is "amd64" or "arm64".
func ResolvedAMI(id, architecture string) awsv1.AMI {
	return awsv1.AMI{ID: id, Name: "image-" + id, Requirements: []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelArchStable, Operator: corev1.NodeSelectorOpIn, Values: []string{architecture}},
	}}
}

// CreateNodePool creates a Ready NodePool that references nodeClass. edits can modify any field before it is created.
func (env *Environment) CreateNodePool(t TB, name, nodeClass string, edits ...func(*karpv1.NodePool)) *karpv1.NodePool {
	t.Helper()
	nodePool := applyEdits(&karpv1.NodePool{
		Name: name, Labels: map[string]string{}, Annotations: map[string]string{},
		Spec: karpv1.NodePoolSpec{
			Template:   karpv1.NodeClaimTemplate{Spec: karpv1.NodeClaimTemplateSpec{NodeClassRef: newNodeClassRef(nodeClass), Requirements: newRequirements()}},
			Disruption: karpv1.Disruption{ConsolidateAfter: karpv1.MustParseNillableDuration("Never")},
		},
		Status: karpv1.NodePoolStatus{
			Conditions: newTrueConditions(metav1.Now(), karpv1.ConditionTypeValidationSucceeded, karpv1.ConditionTypeNodeClassReady, status.ConditionReady),
		},
	}, edits)
	env.Create(t, nodePool)
	return nodePool
}

// WithAlias returns an edit that replaces an EC2NodeClass's AMI ID and family with alias, and sets status.amis to amis.
func WithAlias(alias string, amis []fakeaws.PublishedAMI) func(*awsv1.EC2NodeClass) {
	return func(c *awsv1.EC2NodeClass) {
		c.Spec.AMIFamily, c.Spec.AMISelectorTerms = nil, []awsv1.AMISelectorTerm{{Alias: alias}}
		c.Status.AMIs = resolvedAMIs(amis)
	}
}

// SetResolvedAMIs simulates Karpenter resolving the current spec of nodeClass to amis.
func (env *Environment) SetResolvedAMIs(t TB, nodeClass *awsv1.EC2NodeClass, amis []fakeaws.PublishedAMI) {
	t.Helper()
	env.UpdateStatus(t, nodeClass, func() {
		nodeClass.Status.AMIs = resolvedAMIs(amis)
		for i := range nodeClass.Status.Conditions {
			nodeClass.Status.Conditions[i].ObservedGeneration = nodeClass.Generation
		}
	})
}

func resolvedAMIs(amis []fakeaws.PublishedAMI) (resolved []awsv1.AMI) {
	requirementsByHardware := map[string][]corev1.NodeSelectorRequirement{
		"standard": {
			{Key: awsv1.LabelInstanceGPUCount, Operator: corev1.NodeSelectorOpDoesNotExist},
			{Key: awsv1.LabelInstanceAcceleratorCount, Operator: corev1.NodeSelectorOpDoesNotExist},
		},
		"nvidia": {{Key: awsv1.LabelInstanceGPUCount, Operator: corev1.NodeSelectorOpExists}},
		"neuron": {{Key: awsv1.LabelInstanceAcceleratorCount, Operator: corev1.NodeSelectorOpExists}},
	}
	for _, ami := range amis {
		entry := ResolvedAMI(ami.ID, awsv1.AWSToKubeArchitectures[cmp.Or(ami.Architecture, "x86_64")])
		entry.Name, entry.Requirements = ami.Name, append(entry.Requirements, requirementsByHardware[ami.Hardware]...)
		resolved = append(resolved, entry)
	}
	return resolved
}
