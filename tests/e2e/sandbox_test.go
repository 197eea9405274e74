//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

const sandboxVariable = "NODEMEDIC_E2E_SANDBOX"

func isInSandbox() bool { return os.Getenv(sandboxVariable) != "" && os.Getpid() == 1 }

// runInSandbox runs the test binary again in new namespaces, and returns its exit code.
func runInSandbox() int {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		fmt.Printf("SKIP: the end-to-end tests require Linux and root; this is %s with UID %d\n", runtime.GOOS, os.Geteuid())
		return 0
	}
	if err := errors.Join(addToolPaths(), checkPrograms()); err != nil {
		if os.Getenv("CI") == "true" {
			fmt.Fprintf(os.Stderr, "%v\nrun `make e2e-tools`\n", err)
			return 1
		}
		fmt.Printf("SKIP: %v\nrun `make e2e-tools`\n", err)
		return 0
	}
	cmd := exec.Command("sh", append([]string{"testdata/sandbox.sh"}, os.Args...)...)
	cmd.Env = append(os.Environ(), sandboxVariable+"=true", "BRIDGE_NAME="+bridgeName, "GATEWAY_IP="+gatewayIP)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, newNamespaceAttributes()
	switch err := cmd.Run(); {
	case errors.Is(err, syscall.EPERM):
		fmt.Println("SKIP: the end-to-end tests require CAP_SYS_ADMIN to create namespaces:", err)
	case err != nil:
		fmt.Fprintln(os.Stderr, "run the tests in new namespaces:", err)
		return 1
	}
	return 0
}

// addToolPaths puts the packages that `make e2e-tools` has unpacked before the system's programs and libraries.
func addToolPaths() error {
	root := testbed.ToolPath("e2e")
	programs := []string{root + "/bin", root + "/usr/bin", root + "/usr/sbin", os.Getenv("PATH"), "/usr/sbin", "/sbin"}
	libraries, err := filepath.Glob(root + "/lib/*-linux-gnu")
	usrLibraries, usrErr := filepath.Glob(root + "/usr/lib/*-linux-gnu")
	return errors.Join(err, usrErr,
		os.Setenv("PATH", strings.Join(programs, ":")),
		os.Setenv("LD_LIBRARY_PATH", strings.Join(append(libraries, usrLibraries...), ":")))
}

func checkPrograms() error {
	_, err := findCNIDirectory()
	for _, program := range []string{
		"containerd", "containerd-shim-runc-v2", "ctr", "runc", "nft", "ip", "mount", "findmnt", "hostname",
		testbed.KubernetesBinary("kubelet"), testbed.KubernetesBinary("kube-proxy"),
	} {
		_, lookupErr := exec.LookPath(program)
		err = errors.Join(err, lookupErr)
	}
	return err
}

func findCNIDirectory() (string, error) {
	directories := []string{testbed.ToolPath("e2e", "usr", "lib", "cni"), "/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"}
	for _, directory := range directories {
		if _, err := os.Stat(filepath.Join(directory, "ptp")); err == nil {
			return directory, nil
		}
	}
	return "", fmt.Errorf("the CNI plugin ptp is in none of %v", directories)
}
