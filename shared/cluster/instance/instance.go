package instance

import (
	"slices"
	"strings"
	"time"
)

// State is an EC2 instance state name.
type State string

// The states that affect a verdict. Any other state, including one that EC2 adds later, counts as alive.
const (
	Unlisted     State = "" // the EC2 call succeeded, and its response omitted the instance
	Running      State = "running"
	Stopping     State = "stopping"
	Stopped      State = "stopped"
	ShuttingDown State = "shutting-down"
	Terminated   State = "terminated"
)

// IsAlive reports whether the instance is running or can run again. A stopped instance can be started, and the operating
// system of one that is shutting down can run for hours.
func (s State) IsAlive() bool { return s != Unlisted && s != Terminated }

// IsStoppingOrShuttingDown reports whether the instance is in transition to stopped or terminated.
func (s State) IsStoppingOrShuttingDown() bool { return s == Stopping || s == ShuttingDown }

// Instance is EC2's description of one machine. The zero value is an unlisted instance.
type Instance struct {
	ID                    ID
	State                 State
	StateTransitionReason string // EC2's reason for the last state transition
	VPC                   string
	PrivateDNSName        string
	Addresses             []string // its primary private addresses, IPv4 and IPv6
	Lifecycle             string   // for example "spot"; empty for on-demand
	InCapacityReservation bool
	HibernationEnabled    bool // a stop may preserve its memory, including its mounts
	Managed               bool // belongs to an AWS service, such as EKS Auto Mode
	LaunchTime            time.Time
	Tags                  map[string]string
}

// clusterTags are the tag keys whose value is a cluster name. EKS adds the last one to every member instance.
var clusterTags = []string{"eks:eks-cluster-name", "eks:cluster-name", "aws:eks:cluster-name"}

// ClusterNames returns the cluster names in the instance's tags.
func (i Instance) ClusterNames() []string {
	var names []string
	for key, value := range i.Tags {
		if name, found := strings.CutPrefix(key, "kubernetes.io/cluster/"); found {
			names = append(names, name)
		} else if slices.Contains(clusterTags, key) {
			names = append(names, value)
		}
	}
	return names
}

// HasClusterTag reports whether the instance is tagged for cluster.
func (i Instance) HasClusterTag(cluster string) bool {
	return slices.Contains(i.ClusterNames(), cluster)
}

// BelongsToOtherCluster reports whether the instance is tagged for at least one cluster, and not for cluster.
func (i Instance) BelongsToOtherCluster(cluster string) bool {
	return len(i.ClusterNames()) > 0 && !i.HasClusterTag(cluster)
}

// MayBelongTo returns false only if the instance has tags and none of them is for cluster. The absence of tags is
// inconclusive, because a terminated instance can lose all of them.
func (i Instance) MayBelongTo(cluster string) bool {
	return len(i.Tags) == 0 || i.HasClusterTag(cluster)
}

// LookupResult is the result of describing a set of instances. An instance that is in neither map is unlisted.
type LookupResult struct {
	Instances map[ID]Instance
	Errors    map[ID]error // the state of these instances is unknown
}
