package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

const lineWidth = 80

// demo contains the test environment that the scenarios share.
type demo struct {
	*testbed.Script
	env            *testbed.Environment
	hasControllers bool
}

func printTitle(text string) {
	fmt.Printf("\n== %s %s\n", text, strings.Repeat("=", lineWidth-4-len(text)))
}

func printParagraph(format string, args ...any) {
	fmt.Printf("\n%s\n", strings.Join(printer.WrapText("", fmt.Sprintf(format, args...), lineWidth), "\n"))
}

func formatSeconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

// showNodes prints the current state of nodes in EC2 and in Kubernetes.
func (d *demo) showNodes(nodes ...*testbed.Node) {
	fmt.Println()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  NODE\tEC2\tKUBERNETES\tNODECLAIM\tPODS")
	for _, n := range nodes {
		instance, _ := d.env.AWS.GetInstance(n.InstanceID)
		if instance.Purged {
			instance.State = "not listed"
		}
		node := n.Object()
		state := d.getObjectState(node)
		if state == "present" {
			state = map[bool]string{true: "Ready", false: "NotReady"}[kube.GetReadyCondition(node).Status == corev1.ConditionTrue]
		}
		if node.Spec.Unschedulable && state != "gone" {
			state += ",cordoned"
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s\t%s\n", n.Name, instance.State, state, d.getObjectState(n.NodeClaim()), d.formatPodNames(n))
	}
	_ = table.Flush()
}

func (d *demo) getObjectState(object client.Object) string {
	switch {
	case !d.env.Exists(d, object):
		return "gone"
	case object.GetDeletionTimestamp() != nil:
		return "deleting"
	}
	return "present"
}

func (d *demo) formatPodNames(n *testbed.Node) string {
	var pods corev1.PodList
	if err := d.env.Client.List(context.Background(), &pods, client.MatchingFields{"spec.nodeName": n.Name}); err != nil {
		d.Fatalf("list pods: %v", err)
	}
	var names []string
	for _, p := range pods.Items {
		if pod.GetProtectingAnnotation(&p, time.Now()) != "" {
			p.Name += "*"
		}
		names = append(names, p.Name)
	}
	return cmp.Or(strings.Join(names, " "), "-")
}

// showResults prints the functions' responses in the command's table format.
func (d *demo) showResults(responses ...testbed.Response) {
	output := printer.Report{Cluster: testbed.ClusterName, Region: testbed.Region}
	for _, response := range responses {
		if response.Error != "" {
			d.Fatalf("the function failed: %s\n%s", response.Error, response.Logs)
		}
		var result report.Result
		response.Decode(d, &result)
		output.Add("", result.Entries...)
	}
	fmt.Println()
	if err := (printer.Table{Width: lineWidth}).Write(os.Stdout, &output); err != nil {
		d.Fatalf("%v", err)
	}
}
