package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

func (d *demo) runDoctorScenario() {
	printTitle("6. The doctor reports what is stuck")
	env := d.env
	env.CreateNode(d, testbed.WithNodeName("ip-10-0-3-31"), testbed.WithTerminatedInstance(), testbed.WithHeartbeatAge(3*time.Hour), testbed.WithNotReady())
	stuckNode := env.CreateNode(d, testbed.WithNodeName("ip-10-0-3-32"), testbed.WithDeletionAge(26*time.Hour))
	env.CreatePod(d, stuckNode, testbed.WithPodName("migration"), testbed.WithDoNotDisrupt())
	printParagraph("Two more nodes are stuck, and the demo runs no Karpenter.")

	fmt.Print("\n$ nodemedic doctor\n")
	doctor := exec.Command(testbed.BuildBinary(d, "nodemedic"), "doctor")
	doctor.Env, doctor.Stdout, doctor.Stderr = env.BuildEnv(testbed.Operator), os.Stdout, os.Stderr
	if err := doctor.Run(); doctor.ProcessState.ExitCode() != 1 {
		d.Fatalf("nodemedic doctor returned %v, expected exit code 1 for findings", err)
	}
}

// writeEnvFile writes a shell script that points the command and kubectl at the demo's cluster, and prints its path.
func (d *demo) writeEnvFile() {
	script := "unset AWS_PROFILE AWS_SESSION_TOKEN\n"
	for _, entry := range append(d.env.BuildEnv(testbed.Operator), "KUBECONFIG="+d.env.Kubeconfig) {
		if name, value, _ := strings.Cut(entry, "="); name != "PATH" && name != "HOME" && name != "GORACE" {
			script += fmt.Sprintf("export %s=%q\n", name, value)
		}
	}
	script += fmt.Sprintf("export PATH=%q:%q:\"$PATH\"\n", filepath.Dir(testbed.BuildBinary(d, "nodemedic")), filepath.Dir(testbed.KubernetesBinary("kubectl")))
	path := filepath.Join(d.env.Dir, "env")
	if err := os.WriteFile(path, []byte(script), 0o600); err != nil {
		d.Fatalf("%v", err)
	}
	printParagraph("The cluster stays up until Ctrl-C. In another terminal:")
	fmt.Printf("\n  . %s\n  kubectl get nodes\n  nodemedic reap\n  nodemedic reap --approve\n", path)
}
