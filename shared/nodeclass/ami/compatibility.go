package ami

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/nodeclass/alias"
)

// maxKubeletSkew is how many minor versions a kubelet may be older than the API server. It must never be newer.
const maxKubeletSkew = 3

func (images imagesByID) listIDs() []string { return slices.Sorted(maps.Keys(images)) }

func (images imagesByID) parseMetadata(id string) alias.ImageMetadata {
	return alias.ParseImageMetadata(images[id].Name, images[id].Description)
}

// checkFamily returns a validationError if an image is known to be of another family. Karpenter generates userData
// for family, so such a node would never join.
func (images imagesByID) checkFamily(family string) error {
	for _, id := range images.listIDs() {
		if actual := images.parseMetadata(id).Family; actual != "" && actual != family && family != karpenter.CustomFamily {
			return newFamilyError(id, actual, family)
		}
	}
	return nil
}

func newFamilyError(name, actual, expected string) error {
	return newValidationError("%s is of the family %s, but the class's userData is for %s: to change the family, apply a manifest that sets it", name, actual, expected)
}

// getClusterMinor returns the minor version of the cluster's control plane.
func (c *Catalog) getClusterMinor() (int, error) {
	text, err := c.getKubernetesVersion()
	if err != nil {
		return 0, err
	}
	parsed, err := version.ParseGeneric(text)
	if err != nil {
		return 0, fmt.Errorf("parse the cluster's Kubernetes version: %w", err)
	}
	return int(parsed.Minor()), nil
}

// checkKubernetesVersions returns a validationError if an image's kubelet violates Kubernetes's version skew policy.
// It skips an image whose version is unknown.
func (c *Catalog) checkKubernetesVersions(images imagesByID) error {
	for _, id := range images.listIDs() {
		imageMinor := images.parseMetadata(id).KubernetesMinor
		if imageMinor == 0 {
			continue
		}
		switch clusterMinor, err := c.getClusterMinor(); {
		case err != nil:
			return err
		case imageMinor > clusterMinor:
			return newValidationError("%s is for Kubernetes 1.%d, which is newer than the cluster's 1.%d: upgrade the control plane first", id, imageMinor, clusterMinor)
		case imageMinor < clusterMinor-maxKubeletSkew:
			return newValidationError("%s is for Kubernetes 1.%d, which is more than %d minor versions older than the cluster's 1.%d", id, imageMinor, maxKubeletSkew, clusterMinor)
		}
	}
	return nil
}

// describeKubernetesVersions returns an evidence line for each AMI in ids whose Kubernetes version is unknown or is not
// the cluster's. Validation has already returned any lookup error that matters, so errors are ignored here.
func (c *Catalog) describeKubernetesVersions(ctx context.Context, ids []string) (lines []string) {
	images, _ := c.describeImages(ctx, ids)
	for _, id := range images.listIDs() {
		imageMinor := images.parseMetadata(id).KubernetesMinor
		if imageMinor == 0 {
			lines = append(lines, fmt.Sprintf("the Kubernetes version of %s is not checked, because its name and description do not state it", id))
		} else if clusterMinor, err := c.getClusterMinor(); err == nil && imageMinor != clusterMinor {
			lines = append(lines, fmt.Sprintf("%s is for Kubernetes 1.%d, and the cluster is on 1.%d", id, imageMinor, clusterMinor))
		}
	}
	return lines
}
