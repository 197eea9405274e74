package main

import "testing"

func TestAddClusterFlags(t *testing.T) {
	o := options{cluster: "demo", profile: "on call", context: "prod"}
	for command, expected := range map[string]string{
		"":                                 "",
		"nodemedic reap":                   "nodemedic reap --cluster demo --profile 'on call' --context prod",
		"aws sts x --profile other":        "aws sts x --profile other",
		"kubectl get nodes | wc":           "kubectl --context prod get nodes | wc",
		"kubectl get $(kubectl get x)":     "kubectl get $(kubectl --context prod get x) --context prod",
		"kubectl get 'a --context b'":      "kubectl get 'a --context b' --context prod",
		"aws ec2 x '$(aws a; b)'":          "aws ec2 x '$(aws a; b)' --profile 'on call'",
		`aws ec2 x 'it'\''s $(aws a)' > f`: `aws --profile 'on call' ec2 x 'it'\''s $(aws a)' > f`,
	} {
		if got := o.addClusterFlags(command); got != expected {
			t.Errorf("%s\n got %s\nexpected %s", command, got, expected)
		}
	}
}
