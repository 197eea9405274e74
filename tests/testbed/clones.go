package testbed

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// CreateFleet creates count nodes much faster than CreateNodes: it creates one through the API and clones it in etcd.
// It clones the instance, the Node, the Lease and the NodeClaim, but not the CSINode.
func (env *Environment) CreateFleet(t TB, count int, options ...NodeOption) []*Node {
	t.Helper()
	config := env.newNodeConfig(options)
	config.name = env.generateFleetNodeName()
	template, err := env.createNode(config)
	requireNoError(t, err)
	nodes := []*Node{template}
	for len(nodes) < count {
		config.name, config.instanceID = env.generateFleetNodeName(), env.NewInstanceID()
		n := &Node{Name: config.name, InstanceID: config.instanceID, ProviderID: strings.Replace(template.ProviderID, template.InstanceID, config.instanceID, 1)}
		if template.NodeClaimName != "" {
			n.NodeClaimName = env.generateName(template.NodeClaimName)
		}
		env.AWS.PutInstance(*applyEdits(config.buildInstance(n.NodeClaimName), config.instanceEdits))
		nodes = append(nodes, n)
	}
	originals := []client.Object{template.NodeClaim(), template.Object(), template.Lease()}
	if template.NodeClaimName == "" {
		originals = originals[1:]
	}
	requireNoError(t, env.cloneInEtcd(originals, count-1, func(i int) []string {
		n := nodes[i+1]
		return []string{template.Name, n.Name, template.InstanceID, n.InstanceID, template.NodeClaimName, n.NodeClaimName}
	}))
	if config.heartbeatAge == 0 {
		for _, n := range nodes {
			env.startHeartbeats(n)
		}
	}
	return nodes
}

// CreateFleetPods creates podsPerNode pods on each node from CreateFleet, and returns their names.
func (env *Environment) CreateFleetPods(t TB, nodes []*Node, podsPerNode int, options ...PodOption) []string {
	t.Helper()
	template := env.CreatePod(t, nodes[0], append(options, WithPodName(env.generateName("fleet-pod-00000")))...)
	names := env.generateNames(template.Name, len(nodes)*podsPerNode)
	requireNoError(t, env.cloneInEtcd([]client.Object{template}, len(names)-1, func(i int) []string {
		return []string{template.Name, names[i+1], nodes[0].Name, nodes[(i+1)/podsPerNode].Name}
	}))
	return names
}

// CloneObjects clones originals until there are count sets, including the originals, and returns the name of each set.
// The originals must share a name of at least five characters; each clone replaces every occurrence of it.
func (env *Environment) CloneObjects(t TB, count int, originals ...client.Object) []string {
	t.Helper()
	names := env.generateNames(originals[0].GetName(), count)
	requireNoError(t, env.cloneInEtcd(originals, count-1, func(i int) []string { return []string{names[0], names[i+1]} }))
	return names
}

func (env *Environment) generateNames(template string, count int) []string {
	names := []string{template}
	for len(names) < count {
		names = append(names, env.generateName(template))
	}
	return names
}

// generateFleetNodeName returns a unique node name of fixed length.
func (env *Environment) generateFleetNodeName() string {
	n := env.idCounter.Add(1)
	return fmt.Sprintf("ip-10-%03d-%03d-%03d.%s.compute.internal", n>>16, n>>8&255, n&255, Region)
}

// generateName replaces the last five characters of name with a unique suffix that starts with a letter.
func (env *Environment) generateName(name string) string {
	return name[:len(name)-5] + strconv.FormatInt(10*36*36*36*36+env.idCounter.Add(1), 36)
}

// cloneInEtcd copies the stored bytes of originals count times, with new UIDs and the old/new string pairs from getReplacements.
// Both strings of a pair must have the same length, to keep the protobuf encoding valid.
func (env *Environment) cloneInEtcd(originals []client.Object, count int, getReplacements func(i int) []string) error {
	stored := make([]etcdKeys, len(originals))
	for i, original := range originals {
		var err error
		if stored[i], err = env.readFromEtcd(original); err != nil {
			return err
		}
	}
	var puts []map[string]etcdKeys
	var lastReplacer *strings.Replacer
	for i := range count {
		replacements := getReplacements(i)
		for _, original := range originals {
			replacements = append(replacements, string(original.GetUID()), string(uuid.NewUUID()))
		}
		lastReplacer = strings.NewReplacer(replacements...)
		for _, s := range stored {
			puts = append(puts, map[string]etcdKeys{"request_put": {Key: []byte(lastReplacer.Replace(string(s.Key))), Value: []byte(lastReplacer.Replace(string(s.Value)))}})
		}
	}
	// etcd limits a transaction to 128 operations and 1.5 MB.
	for batch := range slices.Chunk(puts, 120) {
		if _, err := env.callEtcd("txn", map[string][]map[string]etcdKeys{"success": batch}); err != nil {
			return err
		}
	}
	if lastReplacer == nil {
		return nil
	}
	return pollUntil("the clones to appear in the watch cache", func() (bool, error) {
		for _, original := range originals {
			key := client.ObjectKey{Namespace: original.GetNamespace(), Name: lastReplacer.Replace(original.GetName())}
			if err := env.Client.Get(ctx, key, original.DeepCopyObject().(client.Object), &client.GetOptions{Raw: &metav1.GetOptions{ResourceVersion: "0"}}); err != nil {
				return false, client.IgnoreNotFound(err)
			}
		}
		return true, nil
	})
}

// readFromEtcd refreshes object, and returns its key and value in etcd.
func (env *Environment) readFromEtcd(object client.Object) (etcdKeys, error) {
	if err := env.readObject(object); err != nil {
		return etcdKeys{}, err
	}
	key, err := env.etcdKey(object)
	if err != nil {
		return etcdKeys{}, err
	}
	result, err := env.callEtcd("range", etcdKeys{Key: key})
	if err != nil {
		return etcdKeys{}, err
	}
	if len(result.KVs) == 0 {
		return etcdKeys{}, fmt.Errorf("etcd key %s not found", key)
	}
	return result.KVs[0], nil
}
