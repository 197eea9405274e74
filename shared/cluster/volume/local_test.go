package volume

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func newTerm(key string, operator corev1.NodeSelectorOperator, value string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: []string{value}}}}
}

func newAffinitySpec(terms ...corev1.NodeSelectorTerm) corev1.PersistentVolumeSpec {
	return corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}}
}

func TestLocality(t *testing.T) {
	const nodeName, hostname, nodeID, in = "ip-10-0-0-1.ec2.internal", "ip-10-0-0-1", "rack-7", corev1.NodeSelectorOpIn
	node := &corev1.Node{Name: nodeName, Labels: map[string]string{
		corev1.LabelHostname: hostname, corev1.LabelTopologyZone: "us-west-2a", "openebs.io/nodeid": nodeID,
	}}
	zoneTerm, hostnameTerm := newTerm(corev1.LabelTopologyZone, in, "us-west-2a"), newTerm(corev1.LabelHostname, in, hostname)
	for name, testCase := range map[string]struct {
		spec                           corev1.PersistentVolumeSpec
		isLocal, isPinned, isExclusive bool
		pinnedNames                    []string
	}{
		"no affinity":               {},
		"zonal EBS":                 {spec: newAffinitySpec(zoneTerm)},
		"hostname NotIn":            {spec: newAffinitySpec(newTerm(corev1.LabelHostname, corev1.NodeSelectorOpNotIn, hostname))},
		"hostPath without affinity": {spec: corev1.PersistentVolumeSpec{HostPath: &corev1.HostPathVolumeSource{}}, isLocal: true},
		"local source":              {spec: corev1.PersistentVolumeSpec{Local: &corev1.LocalVolumeSource{}}, isLocal: true},
		"hostname label": {
			spec:    newAffinitySpec(hostnameTerm),
			isLocal: true, isPinned: true, isExclusive: true, pinnedNames: []string{hostname},
		},
		"metadata.name field": {
			spec:    newAffinitySpec(corev1.NodeSelectorTerm{MatchFields: newTerm("metadata.name", in, nodeName).MatchExpressions}),
			isLocal: true, isPinned: true, isExclusive: true, pinnedNames: []string{nodeName},
		},
		"driver key with the node name": {
			spec:    newAffinitySpec(newTerm("topology.topolvm.io/node", in, nodeName)),
			isLocal: true, isPinned: true, isExclusive: true, pinnedNames: []string{nodeName},
		},
		"driver key with a custom node ID": {
			spec:    newAffinitySpec(newTerm("openebs.io/nodeid", in, nodeID)),
			isLocal: true, isPinned: true, isExclusive: true, pinnedNames: []string{nodeID},
		},
		"driver key that the Node lacks": {
			spec:    newAffinitySpec(newTerm("example.com/nodeID", in, "rack-8")),
			isLocal: true, isExclusive: true, pinnedNames: []string{"rack-8"},
		},
		"unrecognized key with the node name": {
			spec:    newAffinitySpec(newTerm("example.com/host", in, nodeName)),
			isLocal: true, isPinned: true,
		},
		"hostname of another node": {
			spec:    newAffinitySpec(newTerm(corev1.LabelHostname, in, "ip-10-0-0-2")),
			isLocal: true, isExclusive: true, pinnedNames: []string{"ip-10-0-0-2"},
		},
		"hostname or zone": {
			spec:    newAffinitySpec(hostnameTerm, zoneTerm),
			isLocal: true, isPinned: true, pinnedNames: []string{hostname},
		},
	} {
		t.Run(name, func(t *testing.T) {
			volume := &corev1.PersistentVolume{Spec: testCase.spec}
			if actual := IsLocal(volume, node); actual != testCase.isLocal {
				t.Errorf("IsLocal = %t, expected %t", actual, testCase.isLocal)
			}
			if actual := IsPinnedToNode(volume, node); actual != testCase.isPinned {
				t.Errorf("IsPinnedToNode = %t, expected %t", actual, testCase.isPinned)
			}
			if names, isExclusive := ListPinnedNodeNames(volume); !slices.Equal(names, testCase.pinnedNames) || isExclusive != testCase.isExclusive {
				t.Errorf("ListPinnedNodeNames = %v, %t, expected %v, %t", names, isExclusive, testCase.pinnedNames, testCase.isExclusive)
			}
		})
	}
}
