// Command demo injects faults into a local cluster, and runs the real binaries to repair them.
// The Kubernetes control plane is real. AWS, the kubelets and the CSI driver are stand-ins on loopback.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

func main() {
	keep := flag.Bool("keep", false, "leave the cluster up until Ctrl-C")
	flag.Parse()
	d := &demo{Script: &testbed.Script{}}
	interruptCtx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	done := make(chan struct{})
	go func() {
		d.startCluster()
		d.runReaperScenario()
		d.runDrainerScenario()
		d.runFencerScenario()
		d.runNodeClassScenario()
		d.runPolicyScenario()
		d.runDoctorScenario()
		d.runHistoryScenario()
		if *keep {
			d.writeEnvFile()
			return
		}
		close(done)
	}()
	select {
	case <-done:
		printProgress("Cleaning up")
		d.Close()
	case <-interruptCtx.Done():
		printProgress("\nCleaning up") // the testbed's watchdog stops the servers when this process exits
	}
}

func (d *demo) startCluster() {
	for _, name := range []string{"reaper", "drainer", "fencer", "nodeclass", "nodemedic"} {
		printProgress("Building " + name)
		testbed.BuildBinary(d, name)
	}
	printProgress("Starting etcd, the API server, the controller manager and the scheduler")
	var err error
	d.env, err = testbed.Start(testbed.Options{Controllers: true})
	if d.hasControllers = !errors.Is(err, testbed.ErrNoControllers); !d.hasControllers {
		fmt.Fprintf(os.Stderr, "%v: the demo skips moving the volume.\n", err)
		d.env, err = testbed.Start(testbed.Options{})
	}
	if err != nil {
		d.Fatalf("%v", err)
	}
	d.Cleanup(func() { _ = d.env.Stop() })
}

func printProgress(text string) { fmt.Fprintln(os.Stderr, text+"...") }
