package terminating

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
)

// A backup is a Secret, because it contains userData. Its only key is a manifest that kubectl can create. The label's value is
// the format version.
const (
	backupLabel         = "nodemedic.io/rescue"
	backupVersion       = "1"
	backupDataKey       = "ec2nodeclass.json"
	classNameAnnotation = "nodemedic.io/class"
	classUIDAnnotation  = "nodemedic.io/class-uid"
	backupNamePrefix    = "rescue-"
)

// Backup is the stored copy of a class. It exists from the start to the end of a rescue.
type Backup struct {
	Secret *corev1.Secret
	UID    types.UID // of the Terminating class
	Class  *karpenter.NodeClass
}

// NewReplacementClass returns the object to create in place of class. It omits ownerReferences, because garbage collection may
// have caused the deletion.
func NewReplacementClass(class *karpenter.NodeClass) *karpenter.NodeClass {
	return &karpenter.NodeClass{
		APIVersion: karpenter.ClassAPIVersion, Kind: karpenter.ClassKind,
		Name: class.Name, Labels: class.Labels, Annotations: class.Annotations,
		Spec: class.Spec,
	}
}

// NewBackupSecret returns the Secret that stores the backup of class.
func NewBackupSecret(class *karpenter.NodeClass) *corev1.Secret {
	return &corev1.Secret{
		Namespace: kube.OwnNamespace, Name: backupNamePrefix + string(class.UID),
		Labels:      map[string]string{backupLabel: backupVersion},
		Annotations: map[string]string{classNameAnnotation: class.Name, classUIDAnnotation: string(class.UID)},
		Immutable:   new(true),
		Data:        map[string][]byte{backupDataKey: kube.MustMarshalJSON(NewReplacementClass(class))},
	}
}

// ParseBackup decodes and validates the backup in secret.
func ParseBackup(secret *corev1.Secret) (*Backup, error) {
	backup := &Backup{Secret: secret, UID: types.UID(secret.Annotations[classUIDAnnotation]), Class: &karpenter.NodeClass{}}
	if secret.Labels[backupLabel] != backupVersion || json.Unmarshal(secret.Data[backupDataKey], backup.Class) != nil ||
		backup.Class.Name != secret.Annotations[classNameAnnotation] || len(backup.Class.Spec) == 0 {
		return nil, fmt.Errorf("the backup in Secret %s is invalid or from a later release, so it is not restored", kube.NamespacedName(secret))
	}
	return backup, nil
}

// UnfinishedRescue is a rescue whose backup existed when this run listed the Secrets.
type UnfinishedRescue struct {
	plan.Change
	ClassName, SecretName string
}

// ListUnfinishedRescues returns one UnfinishedRescue per backup Secret. It reads only metadata.
func ListUnfinishedRescues(run *plan.Run) (rescues []UnfinishedRescue, err error) {
	secrets, err := run.Secrets()
	for _, secret := range secrets {
		if !metav1.HasLabel(secret.ObjectMeta, backupLabel) {
			continue
		}
		class := secret.Annotations[classNameAnnotation]
		change := NewRescueChange(run, &metav1.ObjectMeta{Name: class}, []string{fmt.Sprintf("Secret %s contains the backup", kube.NamespacedName(secret))})
		change.Reason, change.Message = report.RescueUnfinished, "finishes an interrupted rescue; no node is replaced"
		rescues = append(rescues, UnfinishedRescue{Change: change, ClassName: class, SecretName: secret.Name})
	}
	return rescues, err
}

// FindUnfinishedRescue returns the unfinished rescue of a class, or nil.
func FindUnfinishedRescue(run *plan.Run, class string) (*UnfinishedRescue, error) {
	rescues, err := ListUnfinishedRescues(run)
	if i := slices.IndexFunc(rescues, func(rescue UnfinishedRescue) bool { return rescue.ClassName == class }); i >= 0 {
		return &rescues[i], err
	}
	return nil, err
}

// NewRescueChange describes the rescue of a class.
func NewRescueChange(run *plan.Run, class metav1.Object, evidence []string) plan.Change {
	entry := run.NewClassEntry(class)
	entry.Evidence, entry.Fix = evidence, buildRescueCommand(class.GetName())
	entry.Diff = "- metadata.deletionTimestamp\n~ metadata.uid: regenerated\n"
	return plan.Change{
		Entry: entry, Action: report.ClassRescued, Reason: report.RescuedInUse,
		Message: "removes the Terminating class's finalizer and recreates it with the same spec; no node is replaced",
	}
}

func buildRescueCommand(class string) string { return plan.FormatCommand("nodeclass", "rescue", class) }
