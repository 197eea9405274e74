package main

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// runHistoryScenario must run last, because it reads the logs of the earlier scenarios from the CloudWatch Logs stand-in.
func (d *demo) runHistoryScenario() {
	printTitle("7. The history lists every action")
	deployedFunctions := map[testbed.Role]*testbed.Lambda{}
	for _, role := range d.env.ListLoggedRoles() {
		deployedFunctions[role] = d.env.StartLambda(d, role)
	}
	d.env.Deploy(d, deployedFunctions)

	fmt.Print("\n$ nodemedic history --since 1h\n")
	history := exec.Command(testbed.BuildBinary(d, "nodemedic"), "history", "--since", "1h")
	history.Env, history.Stdout, history.Stderr = d.env.BuildEnv(testbed.Operator), os.Stdout, os.Stderr
	if err := history.Run(); err != nil {
		d.Fatalf("history: %v", err)
	}
}
