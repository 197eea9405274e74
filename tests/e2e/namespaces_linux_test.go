//go:build e2e

package e2e

import "syscall"

// newNamespaceAttributes makes a child the init process of new namespaces. When it dies, the kernel kills every process
// in them, and frees their mounts and network interfaces. It receives SIGKILL when its parent dies.
func newNamespaceAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Pdeathsig:  syscall.SIGKILL,
	}
}
