package main

import (
	"strings"

	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// addClusterFlags appends the operator's cluster selection flags to a suggested command, which could otherwise run against
// another cluster.
func (o *options) addClusterFlags(command string) string {
	program, _, _ := strings.Cut(command, " ")
	var (
		cluster    = shell.Flag{Name: "--cluster", Value: o.cluster}
		region     = shell.Flag{Name: "--region", Value: o.region}
		profile    = shell.Flag{Name: "--profile", Value: o.profile}
		kubeconfig = shell.Flag{Name: "--kubeconfig", Value: o.kubeconfig}
		context    = shell.Flag{Name: "--context", Value: o.context}
	)
	switch program {
	case "nodemedic":
		return shell.WithFlags(command, cluster, region, profile, kubeconfig, context, shell.Flag{Name: "--remote", Enabled: o.remote})
	case "kubectl":
		return shell.WithFlags(command, kubeconfig, context)
	case "aws":
		return shell.WithFlags(command, profile)
	}
	return command
}
