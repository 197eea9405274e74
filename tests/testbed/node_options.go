package testbed

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// NodeOption configures a node. The default is a live, Ready, on-demand node that Karpenter manages.
type NodeOption func(*nodeConfig)

type nodeConfig struct {
	name, instanceID, state, nodePool, nodeClass, image string
	providerID                                          *string
	heartbeatAge, age, deletionAge, clockSkew           time.Duration
	notReady, spot, csi, realSize                       bool
	noInstance, noNode, noNodeClaim, noLease            bool
	noHints, nameReused, unregistered                   bool

	instanceEdits  []func(*fakeaws.Instance)
	nodeEdits      []func(*corev1.Node)
	nodeClaimEdits []func(*karpv1.NodeClaim)
}

// WithNodeName sets the Node's name and the instance's private DNS name.
func WithNodeName(name string) NodeOption {
	return func(config *nodeConfig) { config.name, config.nameReused = name, true }
}

// WithInstanceID sets the instance ID.
func WithInstanceID(id string) NodeOption { return func(config *nodeConfig) { config.instanceID = id } }

// WithProviderID overrides the providerID of the Node and the NodeClaim. id may be empty.
func WithProviderID(id string) NodeOption {
	return func(config *nodeConfig) { config.providerID = &id }
}

// WithHeartbeatAge sets the last heartbeat to age ago. The node sends no further heartbeats.
func WithHeartbeatAge(age time.Duration) NodeOption {
	return func(config *nodeConfig) { config.heartbeatAge = cmp.Or(age, 1) }
}

// WithFutureHeartbeat dates the Lease one day in the future, so that the node appears live without sending
// heartbeats or running pods. Thousands of real heartbeats would overload a small machine.
func WithFutureHeartbeat() NodeOption { return WithHeartbeatAge(-24 * time.Hour) }

// WithInstanceState sets only the instance's state.
func WithInstanceState(state string) NodeOption {
	return func(config *nodeConfig) { config.state = state }
}

// WithTerminatedInstance sets the instance's state to terminated, and the default heartbeat age to 20 s.
func WithTerminatedInstance() NodeOption {
	return func(config *nodeConfig) {
		config.state, config.heartbeatAge = "terminated", cmp.Or(config.heartbeatAge, 20*time.Second)
	}
}

// WithAge backdates the instance, the Node and the NodeClaim by age. Without it, a node whose heartbeat or deletion
// is at least a minute old is backdated to one hour before that.
func WithAge(age time.Duration) NodeOption { return func(config *nodeConfig) { config.age = age } }

// WithDeletionAge marks the Node and the NodeClaim as deleted age ago, with their finalizers still set.
func WithDeletionAge(age time.Duration) NodeOption {
	return func(config *nodeConfig) { config.deletionAge = cmp.Or(age, 1) }
}

// WithNotReady sets Ready to Unknown and adds the unreachable taints, as the node controller would.
func WithNotReady() NodeOption { return func(config *nodeConfig) { config.notReady = true } }

// WithSpotInstance makes the instance a spot instance.
func WithSpotInstance() NodeOption { return func(config *nodeConfig) { config.spot = true } }

// WithCSIDriver registers the EBS CSI driver: it adds the node ID annotation and a CSINode.
func WithCSIDriver() NodeOption { return func(config *nodeConfig) { config.csi = true } }

// WithProductionSize gives the Node as many images, labels and managed fields as one in production.
func WithProductionSize() NodeOption { return func(config *nodeConfig) { config.realSize = true } }

// WithClockSkew sets the node's clock ahead by skew, or behind if skew is negative.
func WithClockSkew(skew time.Duration) NodeOption {
	return func(config *nodeConfig) { config.clockSkew = skew }
}

// WithPurgedInstance simulates an instance that was terminated so long ago that EC2 omits it from successful responses.
func WithPurgedInstance() NodeOption {
	return EditInstance(func(i *fakeaws.Instance) { i.Purged = true })
}

// WithoutInstance creates no instance, so EC2 returns InvalidInstanceID.NotFound.
func WithoutInstance() NodeOption { return func(config *nodeConfig) { config.noInstance = true } }

// WithUnregisteredNodeClaim creates a launched NodeClaim whose Node has not registered.
func WithUnregisteredNodeClaim() NodeOption {
	return func(config *nodeConfig) { config.noNode, config.unregistered = true, true }
}

// WithoutNode creates a registered NodeClaim whose Node was deleted.
func WithoutNode() NodeOption { return func(config *nodeConfig) { config.noNode = true } }

// WithoutNodeClaim creates a node that Karpenter does not manage: no NodeClaim, finalizer or Karpenter tags.
func WithoutNodeClaim() NodeOption { return func(config *nodeConfig) { config.noNodeClaim = true } }

// WithoutLease omits the Lease.
func WithoutLease() NodeOption { return func(config *nodeConfig) { config.noLease = true } }

// WithoutNameHints omits the instance's private DNS name and the tags that identify its Node or NodeClaim.
func WithoutNameHints() NodeOption { return func(config *nodeConfig) { config.noHints = true } }

// InNodePool sets the NodeClaim's NodePool and EC2NodeClass. Both default to "default".
func InNodePool(nodePool, nodeClass string) NodeOption {
	return func(config *nodeConfig) { config.nodePool, config.nodeClass = nodePool, nodeClass }
}

// WithImage sets the AMI of the instance and the NodeClaim.
func WithImage(id string) NodeOption { return func(config *nodeConfig) { config.image = id } }

// WithNodeLabel adds a label to the Node.
func WithNodeLabel(key, value string) NodeOption {
	return EditNode(func(n *corev1.Node) { n.Labels[key] = value })
}

// EditInstance applies edit to the instance before it is created.
func EditInstance(edit func(*fakeaws.Instance)) NodeOption {
	return func(config *nodeConfig) { config.instanceEdits = append(config.instanceEdits, edit) }
}

// EditNode applies edit to the Node, including its status, before it is created.
func EditNode(edit func(*corev1.Node)) NodeOption {
	return func(config *nodeConfig) { config.nodeEdits = append(config.nodeEdits, edit) }
}

// EditNodeClaim applies edit to the NodeClaim, including its status, before it is created.
func EditNodeClaim(edit func(*karpv1.NodeClaim)) NodeOption {
	return func(config *nodeConfig) { config.nodeClaimEdits = append(config.nodeClaimEdits, edit) }
}

func applyEdits[T any, Edit ~func(*T)](value *T, edits []Edit) *T {
	for _, edit := range edits {
		edit(value)
	}
	return value
}
