//go:build deploy

package deploy

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// readUsage returns the AWS actions and Kubernetes requests that function made in the end-to-end tests.
func readUsage(t *testing.T, function string) (actions map[string]bool, requests map[testbed.Permission]bool) {
	t.Helper()
	actions, requests = map[string]bool{}, map[testbed.Permission]bool{}
	files, _ := filepath.Glob(filepath.Join(usageDir, "*.json"))
	for _, file := range files {
		usage := decodeJSON[testbed.Usage](t, readFile(t, file))[testbed.Role(function)]
		for _, action := range usage.AWS {
			actions[action] = true
		}
		for _, request := range usage.Kubernetes {
			requests[request] = true
		}
	}
	if len(actions) == 0 {
		t.Fatalf("NODEMEDIC_USAGE_DIR (%q) has no record of the %s; `make test` writes it", usageDir, function)
	}
	return actions, requests
}

// lambdaServiceActions are the actions that the Lambda service calls with a role. Their statements' Sids start with "Lambda".
var lambdaServiceActions = []string{
	"logs:CreateLogStream", "logs:PutLogEvents", "kms:Decrypt", "kms:GenerateDataKey",
	"sqs:SendMessage", "sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes",
}

func TestEachRoleAllowsTheAWSCallsThatItMakesAndNoOthers(t *testing.T) {
	forEachDeployment(t, func(t *testing.T, d deployment) {
		for id, function := range d.Functions {
			calledActions, _ := readUsage(t, strings.ToLower(id))
			delete(calledActions, "sts:GetCallerIdentity") // needs no permission
			if function.Environment.Decoded.Variables["DRY_RUN"] == "true" {
				delete(calledActions, "ec2:TerminateInstances")
			}
			if function.Environment.Decoded.Variables["AUTO_SCALING_GROUPS"] == "" {
				maps.DeleteFunc(calledActions, func(action string, _ bool) bool { return strings.HasPrefix(action, "autoscaling:") })
			}
			var allowed []string
			statements := d.Roles[parseLogicalID(function.Role)].Statements
			for _, s := range statements {
				for _, action := range s.Action {
					deniedToCode := slices.Contains(findStatement(statements, "NotTheCode").Action, action)
					if !deniedToCode && (!strings.HasPrefix(s.Sid, "Lambda") || !slices.Contains(lambdaServiceActions, action)) {
						allowed = append(allowed, action)
					}
				}
			}
			if slices.Sort(allowed); !slices.Equal(allowed, slices.Sorted(maps.Keys(calledActions))) {
				t.Errorf("the policy of %s allows %s, expected exactly the called actions %s", id, allowed, slices.Sorted(maps.Keys(calledActions)))
			}
		}
	})
}

func TestRolesNameTheirResourcesAndCannotModifyInstances(t *testing.T) {
	forEachDeployment(t, func(t *testing.T, d deployment) {
		for id, role := range d.Roles {
			for _, s := range role.Statements {
				if s.Effect != "Allow" || s.Sid == "Terminate" || s.Sid == "LambdaNetwork" && slices.Equal(s.Action, findStatement(role.Statements, "NotTheCode").Action) {
					continue
				}
				for _, action := range s.Action {
					describes := strings.HasPrefix(action, "ec2:Describe") || strings.HasPrefix(action, "autoscaling:Describe") // no resource-level permissions
					if strings.Contains(action, "*") || !describes && (strings.HasPrefix(action, "ec2:") || slices.Contains(s.Resource, "*")) {
						t.Errorf("%s allows %s on %s", id, action, s.Resource)
					}
				}
			}
		}
	})
}

func TestOnlyAnEnabledFencerMayTerminateAndOnlyThisClustersInstances(t *testing.T) {
	t.Parallel()
	for s, expected := range map[*scenario]string{
		defaults:  "",
		allInputs: "", // it is in dry run
		partial: "FencerRole [ec2:TerminateInstances] [arn:aws-cn:ec2:cn-north-1:" + testbed.Account +
			":instance/*] map[StringEquals:map[aws:ResourceTag/kubernetes.io/cluster/beijing:[owned]]]",
	} {
		s.forTemplateAndModule(t, func(t *testing.T, _ account, d deployment) {
			got := ""
			for id, role := range d.Roles {
				if grant := findStatement(role.Statements, "Terminate"); grant.Sid != "" {
					got += fmt.Sprint(id, " ", grant.Action, grant.Resource, grant.Condition)
				}
			}
			if got != expected {
				t.Errorf("got the grant %q, expected %q", got, expected)
			}
		})
	}
}

func TestHooksMayBeCompletedOnlyInTheNamedGroups(t *testing.T) {
	t.Parallel()
	allInputs.forTemplateAndModule(t, func(t *testing.T, _ account, d deployment) {
		const group = "arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/"
		grant := findStatement(d.Roles["DrainerRole"].Statements, "Hooks")
		if !slices.Equal(grant.Resource, []string{group + "workers-a", group + "workers b"}) ||
			!slices.Equal(grant.Condition["StringEquals"]["aws:RequestedRegion"], stringList{testbed.Region}) {
			t.Errorf("the Hooks statement is %+v, expected only the named groups in this region", grant)
		}
	})
}

func TestEachRoleIsMappedToItsOwnGroup(t *testing.T) {
	t.Parallel()
	defaults.forTemplateAndModule(t, func(t *testing.T, _ account, d deployment) {
		for _, name := range defaultFunctions {
			entry := d.Access[parseLogicalID(d.Functions[toCamelCase(name)].Role)]
			if entry.ClusterName != testbed.ClusterName || !slices.Equal(entry.KubernetesGroups, []string{"nodemedic:" + name}) {
				t.Errorf("the %s has the access entry %+v, expected this cluster and the function's group", name, entry)
			}
		}
	})
}

// listGrants returns the permissions that rbac.yaml grants to group. An empty namespace means all namespaces.
func listGrants(t *testing.T, group string) (grants []testbed.Permission) {
	type object struct {
		rbacv1.RoleBinding
		Rules []rbacv1.PolicyRule
	}
	var objects []object
	for text := range strings.SplitSeq(string(readFile(t, resolveCheckoutPath("infra", "kubernetes", "rbac.yaml"))), "\n---\n") {
		var o object
		requireNoError(t, yaml.Unmarshal([]byte(text), &o))
		objects = append(objects, o)
	}
	for _, binding := range objects {
		if !slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool { return s.Name == group }) {
			continue
		}
		role := slices.IndexFunc(objects, func(o object) bool {
			return o.Kind == binding.RoleRef.Kind && o.Name == binding.RoleRef.Name && (o.Namespace == "" || o.Namespace == binding.Namespace)
		})
		if role < 0 {
			t.Fatalf("%s is bound to %s, which rbac.yaml does not define", group, binding.RoleRef.Name)
		}
		for _, rule := range objects[role].Rules {
			grants = append(grants, expandRule(rule, binding.Namespace)...)
		}
	}
	return grants
}

func expandRule(rule rbacv1.PolicyRule, namespace string) (grants []testbed.Permission) {
	for _, group := range rule.APIGroups {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				grants = append(grants, testbed.Permission{Group: group, Resource: resource, Verb: verb, Namespace: namespace})
			}
		}
	}
	return grants
}

func TestEachGroupHasTheKubernetesVerbsThatItUsesAndNoOthers(t *testing.T) {
	t.Parallel()
	for _, name := range functions {
		t.Run(name, func(t *testing.T) {
			_, requests := readUsage(t, name)
			grants, usedPermissions := listGrants(t, "nodemedic:"+name), map[testbed.Permission]bool{}
			for request := range requests {
				clusterWide := request
				clusterWide.Namespace = ""
				usedPermissions[request], usedPermissions[clusterWide] = true, true
				allowedForAll := strings.HasPrefix(request.Resource, "selfsubject")
				if !allowedForAll && !slices.Contains(grants, request) && !slices.Contains(grants, clusterWide) {
					t.Errorf("permission %+v is used, expected rbac.yaml to grant it", request)
				}
			}
			for _, grant := range grants {
				if !usedPermissions[grant] {
					t.Errorf("permission %+v is granted, expected an end-to-end test to use it", grant)
				}
			}
		})
	}
}
