// Package kubernetes embeds the manifests, so that `check` verifies exactly the permissions and policies that they define.
package kubernetes

import _ "embed"

// InstallCommand is the command that installs the RBAC and the admission policies.
const InstallCommand = "kubectl apply -k infra/kubernetes"

// RBAC is rbac.yaml.
//
//go:embed rbac.yaml
var RBAC string

// Policies is policies.yaml.
//
//go:embed policies.yaml
var Policies string
