package machine

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// A successor is a live instance that may be using another instance's Node. IP addresses are reused, and so are the node
// names derived from them. The new kubelet then adopts the old Node, whose providerID is immutable.

// CanHaveSuccessor returns false if the machine has no node name, or if that name contains its own instance ID.
func (m *Machine) CanHaveSuccessor() bool {
	return m.NodeName() != "" && !slices.Contains(instance.ExtractIDs(m.NodeName()), m.ID)
}

// FindSuccessors returns the successor of each machine that has one. For node names derived from an IP address, it makes
// one EC2 call.
func FindSuccessors(ctx context.Context, aws *aws.Client, cluster string, machines []*Machine) (map[*Machine]instance.ID, error) {
	identities := map[*Machine]nodeIdentity{}
	filters := map[string][]string{}
	for _, m := range machines {
		if m.CanHaveSuccessor() {
			identities[m] = getNodeIdentity(m)
			identities[m].addToFilters(filters)
		}
	}
	candidates, err := describeByAnyFilter(ctx, aws, filters)
	if err != nil {
		return nil, err
	}
	vpc := sync.OnceValues(func() (string, error) { return aws.GetVPCID(ctx) })
	successors := map[*Machine]instance.ID{}
	for _, candidate := range candidates {
		if !candidate.State.IsAlive() || candidate.BelongsToOtherCluster(cluster) {
			continue
		}
		if !candidate.HasClusterTag(cluster) {
			clusterVPC, err := vpc()
			if err != nil {
				return nil, err
			}
			if candidate.VPC != clusterVPC {
				continue
			}
		}
		for m, identity := range identities {
			if candidate.ID != m.ID && identity.matchesInstance(candidate) {
				successors[m] = candidate.ID
			}
		}
	}
	return successors, nil
}

// nodeIdentity has the name and addresses by which a kubelet can adopt a Node.
type nodeIdentity struct {
	name          string
	addresses     []netip.Addr
	hasCustomName bool // the name is not derived from an IP address
}

// addressNameRegexp matches ip-10-0-1-23 with any domain, because a VPC's DHCP options can set a custom one.
var addressNameRegexp = regexp.MustCompile(`^ip-0{0,2}(\d{1,3})-0{0,2}(\d{1,3})-0{0,2}(\d{1,3})-0{0,2}(\d{1,3})(?:\.|$)`)

func getNodeIdentity(m *Machine) nodeIdentity {
	id := nodeIdentity{name: m.NodeName(), hasCustomName: true}
	if match := addressNameRegexp.FindStringSubmatch(id.name); match != nil {
		if address, err := netip.ParseAddr(strings.Join(match[1:], ".")); err == nil {
			id.addresses, id.hasCustomName = []netip.Addr{address}, false
		}
	}
	if m.Node == nil {
		return id
	}
	// Only the first InternalIP is the instance's primary address. The others belong to secondary network interfaces,
	// which are attached and detached.
	index := slices.IndexFunc(m.Node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP })
	if index < 0 {
		return id
	}
	if address, err := netip.ParseAddr(m.Node.Status.Addresses[index].Address); err == nil && (address.Is4() || id.hasCustomName) {
		id.addresses = append(id.addresses, address)
	}
	return id
}

// addToFilters adds the EC2 filter values that match an instance with this identity.
func (id nodeIdentity) addToFilters(filters map[string][]string) {
	for _, address := range id.addresses {
		filter := "private-ip-address"
		if address.Is6() {
			filter = "ipv6-address"
		}
		filters[filter] = append(filters[filter], address.String())
	}
	if id.hasCustomName {
		filters["private-dns-name"] = append(filters["private-dns-name"], id.name)
		filters["tag:Name"] = append(filters["tag:Name"], id.name)
	}
}

func (id nodeIdentity) matchesInstance(candidate instance.Instance) bool {
	sameAddress := slices.ContainsFunc(id.addresses, func(address netip.Addr) bool { return slices.Contains(candidate.Addresses, address.String()) })
	return sameAddress || candidate.PrivateDNSName == id.name || candidate.Tags["Name"] == id.name
}

// describeByAnyFilter makes one call for each filter, because EC2 combines the filters of a single call with AND.
func describeByAnyFilter(ctx context.Context, aws *aws.Client, filters map[string][]string) ([]instance.Instance, error) {
	var mu sync.Mutex
	var found []instance.Instance
	errs := parallel.Map(parallel.Unlimited, slices.Sorted(maps.Keys(filters)), func(filter string) error {
		listed, err := aws.DescribeInstancesByFilter(ctx, filter, filters[filter])
		mu.Lock()
		defer mu.Unlock()
		found = append(found, listed...)
		return err
	})
	return found, cmp.Or(errs...)
}
