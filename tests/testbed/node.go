package testbed

import (
	"cmp"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	// DefaultImage is the default AMI of nodes and EC2NodeClasses.
	DefaultImage   = "ami-0aaaaaaaaaaaaaaa1"
	leaseNamespace = corev1.NamespaceNodeLease
)

// Node identifies one machine's instance, Node, Lease and NodeClaim.
type Node struct {
	Name, InstanceID, ProviderID string
	NodeClaimName                string // empty if there is no NodeClaim

	clockSkew time.Duration // positive if the node's clock is ahead
}

// Object returns a Node with only its name set, for Get, Exists and Update.
func (n *Node) Object() *corev1.Node {
	return &corev1.Node{Name: n.Name}
}

// NodeClaim returns a NodeClaim with only its name set.
func (n *Node) NodeClaim() *karpv1.NodeClaim {
	return &karpv1.NodeClaim{Name: n.NodeClaimName}
}

// Lease returns a Lease with only its namespace and name set.
func (n *Node) Lease() *coordinationv1.Lease {
	return &coordinationv1.Lease{Namespace: leaseNamespace, Name: n.Name}
}

// CreateNode creates one node with its instance, Lease and NodeClaim.
func (env *Environment) CreateNode(t TB, options ...NodeOption) *Node {
	t.Helper()
	return env.CreateNodes(t, 1, options...)[0]
}

// CreateNodes concurrently creates count nodes with the same options.
func (env *Environment) CreateNodes(t TB, count int, options ...NodeOption) []*Node {
	t.Helper()
	return buildConcurrently(t, count, func(int) (*Node, error) { return env.createNode(env.newNodeConfig(options)) })
}

// InstanceIDs returns the nodes' instance IDs.
func InstanceIDs(nodes ...*Node) []string {
	ids := make([]string, len(nodes))
	for i, node := range nodes {
		ids[i] = node.InstanceID
	}
	return ids
}

// NewInstanceID returns an unused instance ID.
func (env *Environment) NewInstanceID() string {
	return fmt.Sprintf("i-0abc%013x", env.idCounter.Add(1))
}

func (env *Environment) newNodeConfig(options []NodeOption) *nodeConfig {
	n := env.idCounter.Add(1)
	config := applyEdits(&nodeConfig{
		name:       fmt.Sprintf("ip-10-%d-%d-%d.%s.compute.internal", n>>16, n>>8&255, n&255, Region),
		instanceID: env.NewInstanceID(),
		nodePool:   "default", nodeClass: "default", image: DefaultImage,
		noNodeClaim: env.options.NoKarpenter,
	}, options)
	if age := max(config.heartbeatAge, config.deletionAge); config.age == 0 && age >= time.Minute {
		config.age = age + time.Hour
	}
	config.providerID = cmp.Or(config.providerID, new("aws:///"+Zone+"/"+config.instanceID))
	return config
}

func (env *Environment) createNode(config *nodeConfig) (*Node, error) {
	n := &Node{Name: config.name, InstanceID: config.instanceID, ProviderID: *config.providerID, clockSkew: config.clockSkew}
	node := config.buildNode()
	if !config.noNodeClaim {
		nodeClaim := applyEdits(config.buildNodeClaim(fmt.Sprintf("%s-%05d", config.nodePool, env.idCounter.Add(1))), config.nodeClaimEdits)
		if err := env.createBackdated(nodeClaim, config); err != nil {
			return nil, err
		}
		n.NodeClaimName = nodeClaim.Name
		node.Finalizers = []string{karpv1.TerminationFinalizer}
		node.OwnerReferences = newOwnerReferences("karpenter.sh/v1 NodeClaim", nodeClaim)
		node.OwnerReferences[0].BlockOwnerDeletion = new(true)
	}
	if !config.noInstance {
		env.AWS.PutInstance(*applyEdits(config.buildInstance(n.NodeClaimName), config.instanceEdits))
	}
	if config.noNode {
		return n, nil
	}
	if err := env.createBackdated(applyEdits(node, config.nodeEdits), config, kubeletFieldOwner); err != nil {
		return nil, err
	}
	return n, env.registerNode(n, node, config)
}

func (env *Environment) createBackdated(object client.Object, config *nodeConfig, options ...client.CreateOption) error {
	err := env.createObject(object, options...)
	if _, isNode := object.(*corev1.Node); err == nil && (config.age > 0 || isNode && config.heartbeatAge > 0) {
		err = env.rewriteInEtcd(object, func(stored client.Object) {
			backdateManagedFields(stored, max(config.heartbeatAge, 0))
			if config.age > 0 {
				stored.SetCreationTimestamp(timeAgo(config.age))
			}
		})
	}
	if err == nil && config.deletionAge > 0 {
		err = env.backdateDeletion(object, config.deletionAge)
	}
	return err
}

// registerNode creates the Lease and the CSINode and starts the heartbeats, as a kubelet does once its Node exists.
func (env *Environment) registerNode(n *Node, node *corev1.Node, config *nodeConfig) error {
	var objects []client.Object
	if config.csi {
		objects = append(objects, &storagev1.CSINode{
			Name: n.Name,
			Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: EBSDriver, NodeID: n.InstanceID}}},
		})
	}
	if !config.noLease {
		lease := n.Lease()
		lease.Spec = coordinationv1.LeaseSpec{
			HolderIdentity: &n.Name, LeaseDurationSeconds: new(int32(40)), RenewTime: &metav1.MicroTime{Time: n.getLocalTime(config.heartbeatAge).Time},
		}
		objects = append(objects, lease)
	}
	for _, object := range objects {
		// The object may remain from an earlier Node with the same name.
		if config.nameReused {
			if err := client.IgnoreNotFound(env.Client.Delete(ctx, object)); err != nil {
				return err
			}
		}
		object.SetOwnerReferences(newOwnerReferences("v1 Node", node))
		if err := env.createObject(object, kubeletFieldOwner); err != nil {
			return err
		}
	}
	switch {
	case config.heartbeatAge == 0:
		env.startHeartbeats(n)
	case !config.noLease:
		return env.setKubeletWriteAge(n.Lease(), config.heartbeatAge)
	}
	return nil
}

func (config *nodeConfig) buildInstance(nodeClaimName string) *fakeaws.Instance {
	instance := &fakeaws.Instance{
		ID: config.instanceID, State: config.state, ImageID: config.image, LaunchTime: timeAgo(max(config.age, config.heartbeatAge)).Time,
		Tags: map[string]string{"kubernetes.io/cluster/" + ClusterName: "owned"},
	}
	if config.spot {
		instance.Lifecycle = "spot"
	}
	if config.noNodeClaim {
		instance.Tags["eks:cluster-name"] = ClusterName
	} else {
		instance.Tags["eks:eks-cluster-name"] = ClusterName
		instance.Tags[karpv1.NodePoolLabelKey] = config.nodePool
		instance.Tags[nodeClassLabel] = config.nodeClass
	}
	if !config.noHints {
		instance.PrivateDNS = config.name
		if !config.noNodeClaim {
			instance.Tags["Name"], instance.Tags["karpenter.sh/nodeclaim"] = config.name, nodeClaimName
		}
	}
	return instance
}
