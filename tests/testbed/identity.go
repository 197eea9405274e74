package testbed

import (
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// Role is an IAM role with dummy credentials.
type Role string

// Each function's role is mapped to the Kubernetes group nodemedic:<role>.
const (
	Reaper    Role = "reaper"
	Drainer   Role = "drainer"
	NodeClass Role = "nodeclass"
	Doctor    Role = "doctor"
	Fencer    Role = "fencer"
	Viewer    Role = "viewer"   // a read-only user
	Operator  Role = "operator" // a cluster administrator
	Unmapped  Role = "unmapped" // has no access entry, and gets 401
	Unbound   Role = "unbound"  // has an access entry but no RBAC, and gets 403
)

// listGroups returns the role's Kubernetes groups, or nil if it has no access entry.
func (r Role) listGroups() []string {
	switch r {
	case Reaper, Drainer, NodeClass, Doctor, Fencer, Viewer, Unbound:
		return []string{auditedGroup, "nodemedic:" + string(r)}
	case Operator:
		return []string{auditedGroup, "system:masters"}
	default:
		return nil
	}
}

// BuildEnv returns all environment variables for a process that runs as role. Only PATH is inherited.
// The "NAME=value" entries in extra come last, so they take precedence.
func (env *Environment) BuildEnv(role Role, extra ...string) []string {
	return append(append(env.buildAWSEnv(role), "PATH="+os.Getenv("PATH"), "HOME="+env.Dir, "GORACE=halt_on_error=1 atexit_sleep_ms=0"), extra...)
}

func (env *Environment) buildAWSEnv(role Role) []string {
	return append(CredentialsEnv(role),
		"AWS_REGION="+Region,
		"AWS_ACCOUNT_ID="+Account,
		"AWS_ENDPOINT_URL="+env.AWS.URL,
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE="+os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE="+os.DevNull,
		"CLUSTER_NAME="+ClusterName,
	)
}

// Setenv sets this process's environment variables to those of role until the test ends.
func (env *Environment) Setenv(t interface{ Setenv(key, value string) }, role Role, extra ...string) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	for _, entry := range append(env.buildAWSEnv(role), extra...) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

// AWSConfig returns an SDK configuration that calls the fake AWS server as role.
func (env *Environment) AWSConfig(role Role) aws.Config {
	id, secret := fakeaws.Credentials(string(role))
	return aws.Config{Region: Region, BaseEndpoint: &env.AWS.URL, Credentials: credentials.NewStaticCredentialsProvider(id, secret, "")}
}

// CredentialsEnv returns the environment variables with role's credentials, to run a function as another role.
func CredentialsEnv(role Role) []string {
	id, secret := fakeaws.Credentials(string(role))
	return []string{"AWS_ACCESS_KEY_ID=" + id, "AWS_SECRET_ACCESS_KEY=" + secret}
}
