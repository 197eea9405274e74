package fakeaws

import (
	"cmp"
	"net/http"
)

func init() {
	registerRoute("GET /clusters/{name}", "eks:DescribeCluster")
	registerOperation("eks:DescribeCluster", describeCluster)
}

// VPC is the ID of the cluster's VPC.
const VPC = "vpc-0aaaaaaaaaaaaaaa1"

// Cluster is the account's only EKS cluster. An empty Name means that it does not exist.
type Cluster struct {
	Name     string
	Endpoint string
	CA       []byte // PEM
	Account  string // defaults to Account
	Status   string // defaults to "ACTIVE"
	Private  bool   // the endpoint has no public access
}

// UpdateCluster applies mutate to the cluster that DescribeCluster returns. mutate must not call the Server.
func (s *Server) UpdateCluster(mutate func(*Cluster)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	mutate(getState[Cluster](s))
}

// RemoveCluster makes DescribeCluster return ResourceNotFoundException.
func (s *Server) RemoveCluster() { s.UpdateCluster(func(c *Cluster) { c.Name = "" }) }

func describeCluster(s *Server, call *Call) (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, name := getState[Cluster](s), call.Request.PathValue("name")
	if name != c.Name {
		return nil, &Error{http.StatusNotFound, "ResourceNotFoundException", "No cluster found for name: " + name + "."}
	}
	type object = map[string]any
	return object{"cluster": object{
		"name":                    name,
		"arn":                     "arn:aws:eks:" + Region + ":" + cmp.Or(c.Account, Account) + ":cluster/" + name,
		"endpoint":                c.Endpoint,
		"status":                  cmp.Or(c.Status, "ACTIVE"),
		"version":                 "1.34",
		"certificateAuthority":    object{"data": c.CA},
		"accessConfig":            object{"authenticationMode": "API"},
		"kubernetesNetworkConfig": object{"ipFamily": "ipv4", "serviceIpv4Cidr": "10.100.0.0/16"},
		"resourcesVpcConfig":      object{"vpcId": VPC, "endpointPublicAccess": !c.Private, "endpointPrivateAccess": true},
	}}, nil
}
