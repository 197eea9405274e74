package testbed

import (
	"fmt"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const nodeClassLabel = "karpenter.k8s.aws/ec2nodeclass"

func newCapacity() corev1.ResourceList {
	return corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("8Gi"), "pods": resource.MustParse("110")}
}

// buildLabels returns the labels that the NodeClaim and the Node share.
func (config *nodeConfig) buildLabels() map[string]string {
	labels := map[string]string{
		corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", corev1.LabelInstanceTypeStable: "m5.large",
		corev1.LabelTopologyRegion: Region, corev1.LabelTopologyZone: Zone,
	}
	if !config.noNodeClaim {
		labels[karpv1.NodePoolLabelKey], labels[nodeClassLabel], labels[karpv1.CapacityTypeLabelKey] = config.nodePool, config.nodeClass, "on-demand"
		if config.spot {
			labels[karpv1.CapacityTypeLabelKey] = "spot"
		}
	}
	return labels
}

func (config *nodeConfig) buildNode() *corev1.Node {
	heartbeatTime := timeAgo(max(config.heartbeatAge, 0))
	node := &corev1.Node{
		Name: config.name, Labels: config.buildLabels(),
		Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		Spec:        corev1.NodeSpec{ProviderID: *config.providerID},
		Status: corev1.NodeStatus{Capacity: newCapacity(), Allocatable: newCapacity(), Conditions: []corev1.NodeCondition{{
			Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
			LastHeartbeatTime: metav1.NewTime(heartbeatTime.Add(config.clockSkew)), LastTransitionTime: timeAgo(max(config.age, config.heartbeatAge)),
		}}},
	}
	node.Labels[corev1.LabelHostname] = config.name
	if !config.noNodeClaim {
		node.Labels[karpv1.NodeRegisteredLabelKey], node.Labels[karpv1.NodeInitializedLabelKey] = "true", "true"
	}
	if config.notReady {
		ready := &node.Status.Conditions[0]
		ready.Status, ready.Reason, ready.LastTransitionTime = corev1.ConditionUnknown, "NodeStatusUnknown", heartbeatTime
		for _, effect := range []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute} {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: effect, TimeAdded: &heartbeatTime})
		}
	}
	if config.csi {
		node.Annotations["csi.volume.kubernetes.io/nodeid"] = fmt.Sprintf(`{%q:%q}`, EBSDriver, config.instanceID)
	}
	if config.realSize {
		padToProductionSize(node)
	}
	return node
}

// padToProductionSize adds typical labels, images and conditions. The API server adds a managedFields entry for each.
func padToProductionSize(node *corev1.Node) {
	node.Annotations["node.alpha.kubernetes.io/ttl"], node.Annotations["alpha.kubernetes.io/provided-node-ip"] = "0", "10.0.0.1"
	for i := range 25 {
		node.Labels[fmt.Sprintf("karpenter.k8s.aws/instance-property-%d", i)] = "some-value"
	}
	// A kubelet reports its 50 largest images.
	for i := range 50 {
		repository := fmt.Sprintf("%s.dkr.ecr.%s.amazonaws.com/team/service-%d", Account, Region, i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%064x", repository, i), repository + ":v1.23.4"}, SizeBytes: 123456789,
		})
	}
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		condition := node.Status.Conditions[0]
		condition.Type, condition.Status, condition.Reason = pressure, corev1.ConditionFalse, "KubeletHasNo"+string(pressure)
		node.Status.Conditions = append(node.Status.Conditions, condition)
	}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalDNS, Address: node.Name}, {Type: corev1.NodeHostName, Address: node.Name}}
	node.Status.NodeInfo = corev1.NodeSystemInfo{
		OSImage: "Amazon Linux 2023", KubeletVersion: "v1.34.3", ContainerRuntimeVersion: "containerd://2.1.4", OperatingSystem: "linux", Architecture: "amd64",
	}
}

func (config *nodeConfig) buildNodeClaim(name string) *karpv1.NodeClaim {
	transitionTime := timeAgo(max(config.age, config.heartbeatAge))
	nodeClaim := &karpv1.NodeClaim{
		Name: name, Labels: config.buildLabels(), Annotations: map[string]string{}, Finalizers: []string{karpv1.TerminationFinalizer},
		Spec: karpv1.NodeClaimSpec{NodeClassRef: newNodeClassRef(config.nodeClass), Requirements: newRequirements()},
		Status: karpv1.NodeClaimStatus{
			ProviderID: *config.providerID, NodeName: config.name, ImageID: config.image, Capacity: newCapacity(), Allocatable: newCapacity(),
			Conditions: newTrueConditions(transitionTime, karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized, status.ConditionReady),
		},
	}
	if config.unregistered {
		nodeClaim.Status.NodeName = ""
		for i := 1; i < len(nodeClaim.Status.Conditions); i++ {
			nodeClaim.Status.Conditions[i].Status, nodeClaim.Status.Conditions[i].Reason = metav1.ConditionUnknown, "NodeNotFound"
		}
	}
	return nodeClaim
}

func newTrueConditions(transitionTime metav1.Time, types ...string) []status.Condition {
	conditions := make([]status.Condition, len(types))
	for i, conditionType := range types {
		conditions[i] = status.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: conditionType, ObservedGeneration: 1, LastTransitionTime: transitionTime}
	}
	return conditions
}
