package machine

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestSuccessorFilters(t *testing.T) {
	const instanceID = "i-0123456789abcdef0"
	for _, c := range []struct{ name, address, expected string }{
		{"ip-10-0-1-23.ec2.internal", "", "map[private-ip-address:[10.0.1.23]]"},
		{"ip-10-0-1-23.corp.example", "10.9.9.9", "map[private-ip-address:[10.0.1.23 10.9.9.9]]"},
		{"ip-10-0-1-23", "2001:db8::1", "map[private-ip-address:[10.0.1.23]]"},
		{"ip-10-0-1-999", "", "map[private-dns-name:[ip-10-0-1-999] tag:Name:[ip-10-0-1-999]]"},
		{"worker", "2001:db8::1", "map[ipv6-address:[2001:db8::1] private-dns-name:[worker] tag:Name:[worker]]"},
		{instanceID + ".us-west-2.compute.internal", "10.0.1.23", "map[]"},
	} {
		m := &Machine{ID: instanceID, Node: &corev1.Node{
			Name:   c.name,
			Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: c.address}}},
		}}
		filters := map[string][]string{}
		if m.CanHaveSuccessor() {
			getNodeIdentity(m).addToFilters(filters)
		}
		if results := fmt.Sprint(filters); results != c.expected {
			t.Errorf("%s at %q: got %s, expected %s", c.name, c.address, results, c.expected)
		}
	}
}
