package testbed

import (
	"crypto/sha256"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EBSDriver is the CSI driver of every volume.
const EBSDriver = "ebs.csi.aws.com"

const (
	nodeIDAnnotation  = "csi.alpha.kubernetes.io/node-id"
	attacherFinalizer = "external-attacher/ebs-csi-aws-com"
)

// Volume is an EBS volume. Name is the name of both its PersistentVolume and its PersistentVolumeClaim.
type Volume struct{ Name, Handle string }

func uniqueVolumeName(handle string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + EBSDriver + "^" + handle)
}

// CreateVolume creates a PersistentVolume and a PersistentVolumeClaim that are bound to each other.
func (env *Environment) CreateVolume(t TB, name string, edits ...func(*corev1.PersistentVolume)) Volume {
	t.Helper()
	v := Volume{name, fmt.Sprintf("vol-0abc%013x", env.idCounter.Add(1))}
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	pvc := &corev1.PersistentVolumeClaim{
		Namespace: Namespace, Name: name,
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: modes, VolumeName: name, StorageClassName: new(""), Resources: corev1.VolumeResourceRequirements{Requests: size},
		},
	}
	volume := &corev1.PersistentVolume{
		Name: name,
		Spec: corev1.PersistentVolumeSpec{
			AccessModes: modes, Capacity: size, ClaimRef: &corev1.ObjectReference{Namespace: Namespace, Name: name},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: EBSDriver, VolumeHandle: v.Handle}},
		},
	}
	if !env.options.Controllers {
		volume.Status.Phase, pvc.Status.Phase = corev1.VolumeBound, corev1.ClaimBound
	}
	env.Create(t, applyEdits(volume, edits), pvc)
	WaitUntil(t, "PersistentVolumeClaim "+name+" to be bound", func() bool {
		if Get(t, env, pvc).Status.Phase == corev1.ClaimBound {
			return true
		}
		// If the controller saw the PersistentVolumeClaim first, it resyncs only after 15 s or an update.
		requireNoError(t, env.Client.Patch(ctx, pvc, newMergePatch(`{"metadata":{"annotations":{"resync":"%d"}}}`, env.idCounter.Add(1))))
		return false
	})
	return v
}

// WithVolume adds the volume's PersistentVolumeClaim to the pod.
func WithVolume(v Volume) PodOption {
	return func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{
			Name: v.Name, PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: v.Name},
		})
	}
}

// CreateVolumeAttachment creates an attached VolumeAttachment, for an Environment without Options.Controllers.
// If the Node exists, the volume is added to its volumesInUse and volumesAttached.
func (env *Environment) CreateVolumeAttachment(t TB, n *Node, v Volume) *storagev1.VolumeAttachment {
	t.Helper()
	attachment := &storagev1.VolumeAttachment{
		Name:        fmt.Sprintf("csi-%x", sha256.Sum256([]byte(v.Handle+EBSDriver+n.Name))),
		Annotations: map[string]string{nodeIDAnnotation: n.InstanceID}, Finalizers: []string{attacherFinalizer},
		Spec:   storagev1.VolumeAttachmentSpec{Attacher: EBSDriver, NodeName: n.Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &v.Name}},
		Status: storagev1.VolumeAttachmentStatus{Attached: true},
	}
	env.Create(t, attachment)
	if node := n.Object(); env.Exists(t, node) {
		env.UpdateStatus(t, node, func() {
			node.Status.VolumesInUse = append(node.Status.VolumesInUse, uniqueVolumeName(v.Handle))
			node.Status.VolumesAttached = append(node.Status.VolumesAttached, corev1.AttachedVolume{Name: uniqueVolumeName(v.Handle)})
		})
	}
	return attachment
}

// ListAttachedNodes returns the names of the nodes that the volume is attached to.
func (env *Environment) ListAttachedNodes(t TB, v Volume) []string {
	t.Helper()
	attachments, err := env.Kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	requireNoError(t, err)
	var nodes []string
	for _, a := range attachments.Items {
		if source := a.Spec.Source.PersistentVolumeName; a.Status.Attached && source != nil && *source == v.Name {
			nodes = append(nodes, a.Spec.NodeName)
		}
	}
	return nodes
}

// StatefulSet identifies a StatefulSet with one replica and one volume.
type StatefulSet struct {
	Name   string
	Volume Volume
}

// Pod returns the replica's pod with only its namespace and name set.
func (s StatefulSet) Pod() *corev1.Pod {
	return &corev1.Pod{Namespace: Namespace, Name: s.Name + "-0"}
}

// CreateStatefulSet returns once its pod is running on node, which must be live, with the volume attached.
// The pod prefers node but can run on any other. options modify the pod template.
// Without Options.Controllers it creates the pod and the VolumeAttachment itself, and node need not be live.
func (env *Environment) CreateStatefulSet(t TB, name string, node *Node, options ...PodOption) StatefulSet {
	t.Helper()
	s := StatefulSet{name, env.CreateVolume(t, "data-"+name+"-0")}
	options = append([]PodOption{WithAppLabel(name), WithVolume(s.Volume)}, options...)
	template := applyEdits(&corev1.Pod{Labels: map[string]string{}, Annotations: map[string]string{}, Spec: newPodSpec()}, options)
	template.Spec.Affinity = newPreferredAffinity(node)
	set := &appsv1.StatefulSet{
		Namespace: Namespace, Name: name,
		Spec: appsv1.StatefulSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}},
			Template: corev1.PodTemplateSpec{ObjectMeta: template.ObjectMeta, Spec: template.Spec},
		},
	}
	env.Create(t, set)
	if !env.options.Controllers {
		env.CreatePod(t, node, append(options, WithPodName(s.Pod().Name), func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))}
		})...)
		env.CreateVolumeAttachment(t, node, s.Volume)
		return s
	}
	pod := s.Pod()
	WaitUntil(t, pod.Name+" to run on "+node.Name, func() bool {
		return env.Exists(t, pod) && pod.Status.Phase == corev1.PodRunning && slices.Contains(env.ListAttachedNodes(t, s.Volume), node.Name)
	})
	requireNoError(t, env.waitForCache(pod))
	return s
}
