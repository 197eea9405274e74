package aws

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// maxSingleLookups is the maximum number of instances of unknown zone that are described with one call each.
const maxSingleLookups = 20

// DescribeInstances returns the instances among ids that EC2 lists. After an error there is no partial result.
func (c *Client) DescribeInstances(ctx context.Context, ids []instance.ID) (map[instance.ID]instance.Instance, error) {
	lookup := c.LookUpInstances(ctx, instance.ToProviderIDs(ids))
	for _, id := range ids {
		if err := lookup.Errors[id]; err != nil {
			return nil, err
		}
	}
	return lookup.Instances, nil
}

// LookUpInstances describes instances by provider ID. A failed call affects only the instances that it requested.
func (c *Client) LookUpInstances(ctx context.Context, providerIDs []instance.ProviderID) instance.LookupResult {
	zones := map[instance.ID]string{}
	for _, item := range providerIDs {
		zones[item.ID] = item.Zone
	}
	chunks := slices.Collect(slices.Chunk(slices.Sorted(maps.Keys(zones)), maxFilterValues))
	lookupResults := parallel.Map(describeConcurrency, chunks, func(ids []instance.ID) []lookupResult { return c.lookUpChunk(ctx, ids, zones) })

	lookup := instance.LookupResult{Instances: map[instance.ID]instance.Instance{}, Errors: map[instance.ID]error{}}
	for _, r := range slices.Concat(lookupResults...) {
		for _, item := range r.listed {
			lookup.Instances[item.ID] = item
		}
		if r.err != nil {
			for _, id := range r.requested {
				lookup.Errors[id] = r.err
			}
		}
	}
	return lookup
}

// lookupResult is the result of one DescribeInstances call.
type lookupResult struct {
	requested []instance.ID
	listed    []instance.Instance
	err       error
}

// lookUpChunk tries a filter first, because one unknown ID fails a whole call by ID. During a zone disruption every filtered
// call fails, as does a call with an ID in that zone, so the fallback is one call by ID per zone.
func (c *Client) lookUpChunk(ctx context.Context, ids []instance.ID, zones map[instance.ID]string) []lookupResult {
	if len(ids) > 1 {
		listed, err := c.DescribeInstancesByFilter(ctx, "instance-id", formatInstanceIDs(ids))
		if ctx.Err() != nil || !IsPossibleZoneDisruption(err) {
			return []lookupResult{{ids, listed, err}}
		}
	}
	return parallel.Map(parallel.Unlimited, splitByZone(ids, zones), func(group []instance.ID) lookupResult {
		listed, _, err := c.DescribeInstancesByID(ctx, group)
		return lookupResult{group, listed, err}
	})
}

func splitByZone(ids []instance.ID, zones map[instance.ID]string) [][]instance.ID {
	groups := map[string][]instance.ID{}
	for _, id := range ids {
		groups[zones[id]] = append(groups[zones[id]], id)
	}
	var singles [][]instance.ID
	if unknown := groups[""]; len(unknown) <= maxSingleLookups {
		singles = slices.Collect(slices.Chunk(unknown, 1))
		delete(groups, "")
	}
	return slices.AppendSeq(singles, maps.Values(groups))
}

// IsPossibleZoneDisruption reports whether a zone disruption may have caused err. AWS does not document that error, so this
// is true of every error except throttling, access denied and invalid credentials.
func IsPossibleZoneDisruption(err error) bool {
	throttled := retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err) == aws.TrueTernary
	return err != nil && !throttled && !IsAccessDenied(err) && !IsCredentialsError(err)
}

// DescribeInstancesByID describes instances by ID. For an unknown instance EC2 either returns a NotFound error, which adds
// the ID to notFound, or omits the instance from a successful response.
func (c *Client) DescribeInstancesByID(ctx context.Context, ids []instance.ID) (listed []instance.Instance, notFound []instance.ID, err error) {
	// One unknown ID fails the whole call, and the error may not list all unknown IDs.
	for pending := slices.Clone(ids); len(pending) > 0; {
		listed, err := c.describeInstancePages(ctx, &ec2.DescribeInstancesInput{InstanceIds: formatInstanceIDs(pending)})
		if err == nil {
			return listed, notFound, nil
		}
		unknown, previousCount := parseNotFoundIDs(err), len(pending)
		pending = slices.DeleteFunc(pending, func(id instance.ID) bool { return slices.Contains(unknown, id) })
		if len(pending) == previousCount {
			return nil, nil, err
		}
		notFound = append(notFound, unknown...)
	}
	return nil, notFound, nil
}
