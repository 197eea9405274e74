package fakeaws

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

func init() { registerOperation("ec2:DescribeInstances", describeInstances) }

// Instance is an EC2 instance. Only ID is required.
type Instance struct {
	ID         string
	State      string // defaults to "running"
	PrivateDNS string // omitted once terminated
	PrivateIP  string // defaults to the address in a PrivateDNS such as ip-10-0-0-1.ec2.internal; omitted once terminated
	IPv6       string
	VPC        string // defaults to the cluster's VPC
	Zone       string
	Type       string
	ImageID    string
	Lifecycle  string // "spot", "capacity-block", ...; empty for on-demand
	Transition string // such as "User initiated (2026-01-10 08:30:00 GMT)"
	LaunchTime time.Time
	Tags       map[string]string

	CapacityReservationID string
	Hibernation           bool

	Managed      bool // omitted from list and filter calls unless IncludeManagedResources is true
	OtherAccount bool // omitted from every response, without an error
	Purged       bool // terminated long ago; omitted like OtherAccount
	Invisible    bool // not yet propagated in EC2, so a lookup by ID returns NotFound
}

func (i Instance) isListed() bool { return !i.Invisible && !i.OtherAccount && !i.Purged }

type instanceStore struct {
	instances     map[string]Instance
	pageSize      int
	emptyPages    bool
	disruptedZone string // empty if no zone is disrupted
}

var privateDNSPattern = regexp.MustCompile(`^ip-0*(\d+)-0*(\d+)-0*(\d+)-0*(\d+)\b`)

// PutInstance creates or replaces an instance.
func (s *Server) PutInstance(instance Instance) {
	instance.State = cmp.Or(instance.State, "running")
	instance.Zone = cmp.Or(instance.Zone, Zone)
	instance.VPC = cmp.Or(instance.VPC, VPC)
	if match := privateDNSPattern.FindStringSubmatch(instance.PrivateDNS); match != nil {
		instance.PrivateIP = cmp.Or(instance.PrivateIP, strings.Join(match[1:], "."))
	}
	instance.Type = cmp.Or(instance.Type, "m5.large")
	instance.LaunchTime = cmp.Or(instance.LaunchTime, time.Now())
	instance.Tags = maps.Clone(instance.Tags)
	s.mu.Lock()
	defer s.mu.Unlock()
	store := getState[instanceStore](s)
	if store.instances == nil {
		store.instances = map[string]Instance{}
	}
	store.instances[instance.ID] = instance
}

// GetInstance returns a copy of an instance.
func (s *Server) GetInstance(id string) (Instance, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	instance, ok := getState[instanceStore](s).instances[id]
	instance.Tags = maps.Clone(instance.Tags)
	return instance, ok
}

// UpdateInstance applies mutate to an instance, if it exists. mutate must not call the Server.
func (s *Server) UpdateInstance(id string, mutate func(*Instance)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if instance, ok := getState[instanceStore](s).instances[id]; ok {
		mutate(&instance)
		getState[instanceStore](s).instances[id] = instance
	}
}

// SetInstanceState sets an instance's state, such as "terminated" or "stopped".
func (s *Server) SetInstanceState(id, state string) {
	s.UpdateInstance(id, func(i *Instance) { i.State = state })
}

// RemoveInstance makes a lookup of the instance return InvalidInstanceID.NotFound. About an hour after a termination, the real
// service either does that or omits the instance; see Instance.Purged.
func (s *Server) RemoveInstance(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(getState[instanceStore](s).instances, id)
}

// SetInstancePagination limits pages of list and filter calls to size instances, regardless of MaxResults. If
// emptyPages is true, each page is preceded by one that has only a NextToken.
func (s *Server) SetInstancePagination(size int, emptyPages bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	store := getState[instanceStore](s)
	store.pageSize, store.emptyPages = size, emptyPages
}

// DisruptZone fails every DescribeInstances call that has no instance IDs, or an ID in zone. An empty zone ends the disruption.
func (s *Server) DisruptZone(zone string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	getState[instanceStore](s).disruptedZone = zone
}

func (i Instance) getField(name string) string {
	switch {
	case name == "instance-id":
		return i.ID
	case name == "instance-state-name":
		return i.State
	case name == "instance-lifecycle":
		return i.Lifecycle
	case name == "capacity-reservation-id":
		return i.CapacityReservationID
	case i.State == "terminated": // a terminated instance has no network attributes
	case name == "private-dns-name":
		return i.PrivateDNS
	case name == "private-ip-address":
		return i.PrivateIP
	case name == "ipv6-address":
		return i.IPv6
	case name == "vpc-id":
		return i.VPC
	}
	return ""
}

type reservationXML struct {
	Owner    string      `xml:"ownerId"`
	Instance instanceXML `xml:"instancesSet>item"`
}

type instanceXML struct {
	ID          string    `xml:"instanceId"`
	ImageID     string    `xml:"imageId,omitempty"`
	StateCode   int       `xml:"instanceState>code"`
	State       string    `xml:"instanceState>name"`
	PrivateDNS  string    `xml:"privateDnsName"`
	Type        string    `xml:"instanceType"`
	LaunchTime  time.Time `xml:"launchTime"`
	Zone        string    `xml:"placement>availabilityZone"`
	Lifecycle   string    `xml:"instanceLifecycle,omitempty"`
	Reservation string    `xml:"capacityReservationId,omitempty"`
	Managed     bool      `xml:"operator>managed"`
	Tags        []tagXML  `xml:"tagSet>item"`
	PrivateIP   string    `xml:"privateIpAddress,omitempty"`
	IPv6        string    `xml:"ipv6Address,omitempty"`
	VPC         string    `xml:"vpcId,omitempty"`
	Hibernation bool      `xml:"hibernationOptions>configured"`
	Transition  string    `xml:"reason"`
}

type instancesXML struct {
	Reservations []reservationXML `xml:"reservationSet>item"`
	NextToken    string           `xml:"nextToken,omitempty"`
}

var (
	instanceIDPattern = regexp.MustCompile(`^i-([0-9a-f]{8}|[0-9a-f]{17})$`)
	stateCodes        = map[string]int{"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopping": 64, "stopped": 80}
)

func describeInstances(s *Server, call *Call) (any, error) {
	filters, err := parseFilters(call, "instance-id", "instance-state-name", "instance-lifecycle", "private-dns-name", "private-ip-address", "ipv6-address", "vpc-id", "capacity-reservation-id")
	if err != nil {
		return nil, err
	}
	ids := call.ListParam("InstanceId")
	if len(ids) > 0 && call.Params.Has("MaxResults") {
		return nil, newBadRequest("InvalidParameterCombination", "The parameter instancesSet cannot be used with the parameter maxResults")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	store := getState[instanceStore](s)
	inDisruptedZone := func(id string) bool { return store.instances[id].Zone == store.disruptedZone }
	if store.disruptedZone != "" && (len(ids) == 0 || slices.ContainsFunc(ids, inDisruptedZone)) {
		return nil, ServerError(call)
	}
	if err := store.requireKnown(ids); err != nil {
		return nil, err
	}
	withManaged := call.Params.Get("IncludeManagedResources") == "true"
	var found []Instance
	for _, i := range store.instances {
		listed := slices.Contains(ids, i.ID) || len(ids) == 0 && (withManaged || !i.Managed)
		if listed && i.isListed() && matchesFilters(filters, i.Tags, i.getField) {
			found = append(found, i)
		}
	}
	slices.SortFunc(found, func(a, b Instance) int { return strings.Compare(a.ID, b.ID) })
	var out instancesXML
	if len(ids) == 0 {
		if found, out.NextToken, err = store.getPage(found, call); err != nil {
			return nil, err
		}
	}
	for _, i := range found {
		out.Reservations = append(out.Reservations, reservationXML{Account, instanceXML{
			i.ID, i.ImageID, stateCodes[i.State], i.State, i.getField("private-dns-name"), i.Type,
			i.LaunchTime.UTC().Truncate(time.Second), i.Zone, i.Lifecycle, i.CapacityReservationID, i.Managed, toTagSet(i.Tags),
			i.getField("private-ip-address"), i.getField("ipv6-address"), i.getField("vpc-id"), i.Hibernation, i.Transition,
		}})
	}
	return out, nil
}

// requireKnown returns an error for the whole call if any of ids is malformed or unknown.
func (store *instanceStore) requireKnown(ids []string) error {
	var missing []string
	for _, id := range ids {
		if !instanceIDPattern.MatchString(id) {
			return newBadRequest("InvalidInstanceID.Malformed", "Invalid id: %q", id)
		}
		if i, ok := store.instances[id]; !ok || i.Invisible {
			missing = append(missing, id)
		}
	}
	switch len(missing) {
	case 0:
		return nil
	case 1:
		return newBadRequest("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", missing[0])
	}
	return newBadRequest("InvalidInstanceID.NotFound", "The instance IDs '%s' do not exist", strings.Join(missing, ", "))
}

// getPage returns one page of the sorted instances. The token contains the last ID of the previous page.
func (store *instanceStore) getPage(all []Instance, call *Call) (page []Instance, next string, err error) {
	size := len(all)
	if call.Params.Has("MaxResults") {
		if size, err = strconv.Atoi(call.Params.Get("MaxResults")); err != nil || size < 5 || size > 1000 {
			return nil, "", newBadRequest("InvalidParameterValue", "maxResults must be between 5 and 1000")
		}
	}
	if store.pageSize > 0 {
		size = min(size, store.pageSize)
	}
	kind, after, _ := strings.Cut(call.Params.Get("NextToken"), ":")
	if store.emptyPages && kind != "full" {
		return nil, "full:" + after, nil
	}
	remaining := slices.DeleteFunc(all, func(i Instance) bool { return i.ID <= after })
	if len(remaining) <= size {
		return remaining, "", nil
	}
	return remaining[:size], "next:" + remaining[size-1].ID, nil
}
