package rescue

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/terminating"
)

func createBackup(ctx context.Context, run *plan.Run, class *karpenter.NodeClass) (*terminating.Backup, error) {
	desired := terminating.NewBackupSecret(class)
	secret, err := run.Cluster.OwnSecrets().Create(ctx, desired)
	switch {
	case apierrors.IsAlreadyExists(err):
		return loadBackup(ctx, run, desired.Name)
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("%w (kubectl apply -k infra/kubernetes creates the namespace)", err)
	case err != nil:
		return nil, err
	}
	return terminating.ParseBackup(secret)
}

func loadBackup(ctx context.Context, run *plan.Run, name string) (*terminating.Backup, error) {
	secret, err := run.Cluster.OwnSecrets().Get(ctx, name)
	if err != nil {
		return nil, err
	}
	if secret == nil {
		return nil, fmt.Errorf("Secret %s: %w", name, kube.ErrDeleted) //nolint:staticcheck // A kind's name.
	}
	return terminating.ParseBackup(secret)
}

func deleteBackup(ctx context.Context, run *plan.Run, backup *terminating.Backup) error {
	if err := run.Cluster.OwnSecrets().Guard(backup.Secret, nil).Delete(ctx); !kube.IsStaleTarget(err) {
		return err
	}
	return nil
}
