package testbed

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
)

// Usage lists the calls that each role made in one Environment. Stop writes it as a JSON file to the directory
// NODEMEDIC_USAGE_DIR, so that the IAM and RBAC grants can be compared with actual usage.
type Usage map[Role]RoleUsage

// RoleUsage lists distinct calls.
type RoleUsage struct {
	AWS        []string     `json:"aws"` // "ec2:DescribeInstances"
	Kubernetes []Permission `json:"kubernetes"`
}

// Permission is the RBAC permission that a request required.
type Permission struct {
	Group     string `json:"group"`
	Resource  string `json:"resource"` // "nodes" or "nodes/status"
	Verb      string `json:"verb"`
	Namespace string `json:"namespace"`
}

func (env *Environment) writeUsage() error {
	dir := os.Getenv("NODEMEDIC_USAGE_DIR")
	if dir == "" {
		return nil
	}
	requests, err := env.readAudit(0)
	if err != nil {
		return err
	}
	usage := Usage{}
	for role, operations := range env.AWS.ListUsedOperations() {
		usage[Role(role)] = RoleUsage{AWS: operations}
	}
	for _, r := range requests {
		if r.Resource == "" || r.Code == http.StatusForbidden {
			continue
		}
		usage.addPermission(r, r.Verb)
		// A server-side apply that creates an object also requires the create verb.
		if r.Verb == "patch" && r.Code == http.StatusCreated {
			usage.addPermission(r, "create")
		}
	}
	text, err := json.MarshalIndent(usage, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, rand.Text()+".json"), text, 0o644)
}

func (u Usage) addPermission(r Request, verb string) {
	used, permission := u[r.Role], Permission{r.Group, r.Path(), verb, r.Namespace}
	if !slices.Contains(used.Kubernetes, permission) {
		used.Kubernetes = append(used.Kubernetes, permission)
		u[r.Role] = used
	}
}
