//go:build e2e && !linux

package e2e

import "syscall"

// newNamespaceAttributes exists so that the package compiles on other systems, where TestMain skips all tests.
func newNamespaceAttributes() *syscall.SysProcAttr { panic("namespaces require Linux") }
