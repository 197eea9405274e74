package ami

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/aws/parameters"
	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/nodeclass/alias"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
)

var amiIDPattern = regexp.MustCompile(`^ami-([0-9a-f]{8}|[0-9a-f]{17})$`)

// Catalog caches the SSM parameters, AMIs and Kubernetes version for one run. Prefetch batches the lookups for many classes.
type Catalog struct {
	awsClient *aws.Client
	// getKubernetesVersion returns the cluster's version, such as "1.34", and caches it.
	getKubernetesVersion func() (string, error)

	mu         sync.Mutex
	parameters map[string]*parameters.Parameter // nil if the parameter does not exist
	images     map[string]*aws.Image            // nil if the AMI does not exist
	imagesErr  error
}

// NewCatalog returns an empty Catalog. It makes no API calls.
func NewCatalog(ctx context.Context, awsClient *aws.Client) *Catalog {
	return &Catalog{
		awsClient:            awsClient,
		getKubernetesVersion: sync.OnceValues(func() (string, error) { return awsClient.GetKubernetesVersion(ctx) }),
		parameters:           map[string]*parameters.Parameter{},
		images:               map[string]*aws.Image{},
	}
}

// readParameters returns the parameters in names that exist.
func (c *Catalog) readParameters(ctx context.Context, names []string) map[string]parameters.Parameter {
	c.mu.Lock()
	defer c.mu.Unlock()
	if uncachedKeys := filterUncachedKeys(c.parameters, names); len(uncachedKeys) > 0 {
		storeInCache(c.parameters, uncachedKeys, parameters.Read(ctx, c.awsClient, uncachedKeys))
	}
	return loadFromCache(c.parameters, names)
}

// describeImages returns the AMIs in ids that exist. It skips malformed IDs, because EC2 filters expand wildcards.
func (c *Catalog) describeImages(ctx context.Context, ids []string) (imagesByID, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	uncachedKeys := slices.DeleteFunc(filterUncachedKeys(c.images, ids), func(id string) bool { return !amiIDPattern.MatchString(id) })
	if len(uncachedKeys) == 0 {
		return loadFromCache(c.images, ids), nil
	}
	if c.imagesErr != nil {
		return nil, c.imagesErr
	}
	found, err := c.awsClient.DescribeImages(ctx, uncachedKeys)
	if err != nil {
		c.imagesErr = err
		return nil, err
	}
	storeInCache(c.images, uncachedKeys, found)
	return loadFromCache(c.images, ids), nil
}

func filterUncachedKeys[T any](cache map[string]*T, keys []string) []string {
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { _, requested := cache[key]; return requested })
}

func storeInCache[T any](cache map[string]*T, requested []string, found map[string]T) {
	for _, key := range requested {
		cache[key] = nil
		if value, exists := found[key]; exists {
			cache[key] = &value
		}
	}
}

func loadFromCache[T any](cache map[string]*T, keys []string) map[string]T {
	found := map[string]T{}
	for _, key := range keys {
		if value := cache[key]; value != nil {
			found[key] = *value
		}
	}
	return found
}

// release maps each variant of an alias to its AMI ID for the cluster's Kubernetes version.
type release map[alias.Variant]string

func (r release) getImageIDs() []string { return sortUnique(slices.Collect(maps.Values(r))) }

// resolveAlias reads the same SSM parameters as Karpenter. It returns a validationError if none exists.
func (c *Catalog) resolveAlias(ctx context.Context, desired alias.Alias) (release, error) {
	kubernetesVersion, err := c.getKubernetesVersion()
	if err != nil {
		return nil, err
	}
	names := desired.ParameterNames(kubernetesVersion)
	parametersByName := c.readParameters(ctx, slices.Collect(maps.Values(names)))
	found := release{}
	for variant, name := range names {
		if parameter, exists := parametersByName[name]; parameter.Err != nil {
			return nil, parameter.Err
		} else if exists {
			found[variant] = parameter.Value
		}
	}
	if len(found) == 0 {
		return nil, newValidationError("%s does not exist for Kubernetes %s in %s", desired, kubernetesVersion, c.awsClient.Region())
	}
	return found, nil
}

// Prefetch caches the parameters and AMIs of classes in batched calls. Errors are returned by the later lookups that need them.
func (c *Catalog) Prefetch(ctx context.Context, classes []*karpenter.NodeClass) {
	var names, ids []string
	for _, class := range classes {
		if class.DeletionTimestamp != nil {
			continue
		}
		selection := class.Spec.AMISelection()
		names = append(names, spec.GetFollowedParameters(class)...)
		if pinned, err := alias.Parse(selection.Alias()); err == nil && !pinned.IsLatest() {
			if kubernetesVersion, err := c.getKubernetesVersion(); err == nil {
				names = slices.AppendSeq(names, maps.Values(pinned.ParameterNames(kubernetesVersion)))
			}
		}
		if h, _ := parseHistory(class); isManaged(class, h) {
			ids = slices.Concat(ids, selection.IDs(), h.PreviousIDs)
		}
	}
	c.readParameters(ctx, names)
	for _, class := range classes {
		for _, parameter := range c.readParameters(ctx, spec.GetFollowedParameters(class)) {
			ids = append(ids, strings.TrimSpace(parameter.Value))
		}
	}
	_, _ = c.describeImages(ctx, ids)
}

// validationError means that an AMI selection is invalid for a class. Any other error means that its validity is unknown.
type validationError string

func (r validationError) Error() string { return string(r) }

func newValidationError(format string, args ...any) error {
	return validationError(fmt.Sprintf(format, args...))
}

func isValidationError(err error) bool {
	_, isInvalid := errors.AsType[validationError](err)
	return isInvalid
}

// imagesByID maps AMI IDs to their EC2 descriptions. A missing key means that the AMI does not exist.
type imagesByID map[string]aws.Image

// getAvailableImages describes ids. It returns a validationError if one is malformed, missing or not available.
func (c *Catalog) getAvailableImages(ctx context.Context, ids []string) (imagesByID, error) {
	cache, err := c.describeImages(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		switch image, exists := cache[id]; {
		case !amiIDPattern.MatchString(id):
			return nil, newValidationError("%.40q is not an AMI id", id)
		case !exists:
			return nil, newValidationError("%s does not exist in this region, or is not shared with this account", id)
		case !image.IsAvailable():
			return nil, newValidationError("%s is %s, not available", id, image.State)
		}
	}
	return cache, nil
}

func sortUnique(ids []string) []string { return sets.List(sets.New(ids...)) }

func subtractIDs(ids, others []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(others, id) })
}
