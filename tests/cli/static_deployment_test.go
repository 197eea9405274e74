package cli

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// staticDeployment is a deployment whose functions never run: the test writes their logs.
type staticDeployment struct {
	aws     *fakeaws.Server
	cluster string
	arns    map[string]string
}

// firstReleaseParameter is the deployment parameter in the format of 0.1.0.
const firstReleaseParameter = `{"version": 1, "functions": {"reaper": "%s", "drainer": "%s", "nodeclass": "%s"}, ` +
	`"deadLetterQueueUrl": "%s", "archiveArn": "arn:aws:events:us-west-2:111122223333:archive/nodemedic-demo", ` +
	`"eventBusArn": "arn:aws:events:us-west-2:111122223333:event-bus/default", ` +
	`"ruleArns": ["arn:aws:events:us-west-2:111122223333:rule/nodemedic-%s-warnings", "", "", ""]}`

// createStaticDeployment deploys the three functions of 0.1.0, with its settings and some of its alarms, and empty logs.
func createStaticDeployment(aws *fakeaws.Server, cluster string) staticDeployment {
	return createStaticDeploymentIn(aws, defaultARNScope, cluster)
}

// defaultARNScope is the region:account part of an ARN.
const defaultARNScope = testbed.Region + ":" + testbed.Account

func createStaticDeploymentIn(aws *fakeaws.Server, arnScope, cluster string) staticDeployment {
	d := staticDeployment{aws: aws, cluster: cluster, arns: map[string]string{}}
	for function, settings := range map[string]map[string]string{
		"reaper":    {"EXTRA_FINALIZERS": "", "HTTPS_PROXY": "http://user:secret@proxy"},
		"drainer":   {"LAST_CALL": "true"},
		"nodeclass": {"AMI_SOAK_TIME": "72h", "HEAL_NODECLASSES": "true", "RELEASE_TERMINATING_CLASSES": "false", "LIFT_STUCK_TAINTS": "false"},
	} {
		settings["CLUSTER_NAME"], settings["DRY_RUN"], settings["EVENT_BUS_NAME"] = cluster, "false", "default"
		d.arns[function] = aws.PutFunction("nodemedic-"+cluster+"-"+function, fakeaws.Function{Environment: settings, Modified: time.Now().Add(-48 * time.Hour)})
		d.appendLog(function, 0)
	}
	d.putAlarm("reaper", "sweep-stopped", "Sweeps", "OK")
	d.putAlarm("nodeclass", "sweep-stopped", "Sweeps", "OK")
	queue := aws.Enqueue(d.getQueueName())
	aws.PutAlarm(fakeaws.Alarm{Name: d.getQueueName(), Dimensions: map[string]string{"QueueName": d.getQueueName()}})
	aws.PutParameter(fakeaws.Parameter{
		Name:  "/nodemedic/" + cluster + "/deployment",
		Value: fmt.Sprintf(strings.ReplaceAll(firstReleaseParameter, defaultARNScope, arnScope), d.arns["reaper"], d.arns["drainer"], d.arns["nodeclass"], queue, cluster),
	})
	return d
}

func (d staticDeployment) getQueueName() string { return "nodemedic-" + d.cluster + "-dead-letters" }

func (d staticDeployment) putAlarm(function, name, metric, state string) {
	d.aws.PutAlarm(fakeaws.Alarm{
		Name: "nodemedic-" + d.cluster + "-" + function + "-" + name, Metric: metric, State: state,
		Description: "The " + function + " function needs attention.", Dimensions: map[string]string{"Cluster": d.cluster, "Function": function},
	})
}

func (d staticDeployment) setVariable(function, name, value string) {
	d.aws.UpdateFunction(d.arns[function], func(f *fakeaws.Function) { f.Environment[name] = value })
}

func (d staticDeployment) appendLog(function string, age time.Duration, lines ...string) {
	d.aws.AppendLogs(testbed.LogGroup(d.cluster, testbed.Role(function)), "stream", time.Now().Add(-age), lines...)
}

// logSuccessfulSweeps logs a recent successful sweep for each scheduled function.
func (d staticDeployment) logSuccessfulSweeps() staticDeployment {
	d.appendLog("reaper", time.Minute, formatSweepMetrics(0))
	d.appendLog("nodeclass", 4*time.Minute, formatSweepMetrics(0))
	return d
}

// formatSweepMetrics returns the metrics line that 0.1.0 logged at the end of a sweep.
func formatSweepMetrics(failures int) string {
	return fmt.Sprintf(`{"_aws":{"Timestamp":1798876800000,"CloudWatchMetrics":[{"Namespace":"nodemedic","Dimensions":[["Cluster","Function"]],`+
		`"Metrics":[{"Name":"Changes","Unit":"Count"},{"Name":"Failures","Unit":"Count"},{"Name":"Findings","Unit":"Count"},{"Name":"Sweeps","Unit":"Count"}]}]},`+
		`"Cluster":"demo","Function":"reaper","Changes":0,"Failures":%d,"Findings":0,"Sweeps":%d}`, failures, 1-min(failures, 1))
}

// formatEntryLine returns a log line in the format of 0.1.0 for an entry about the nth node. extraFields are JSON members of
// the entry.
func formatEntryLine(outcome, reason string, n int, message string, extraFields ...string) string {
	return fmt.Sprintf(`{"timestamp":"2027-01-02T08:00:00Z","level":"INFO","msg":%[1]q,"version":"0.1.0","requestId":"1","cluster":"demo","dryRun":false,`+
		`"entry":{"outcome":%[1]q,"object":{"apiVersion":"v1","kind":"Node","name":"ip-10-0-0-%d"},"instanceId":%q,"reason":%q,"message":%q%s}}`,
		outcome, n, formatInstanceID(n), reason, message, strings.Join(append([]string{""}, extraFields...), ","))
}

var (
	agePattern         = regexp.MustCompile(`(?m)  \d+[sm] ago$`)
	wrappedTimePattern = regexp.MustCompile(`since\s+20\d\d-\S+Z`)
	versionPattern     = regexp.MustCompile(`(?m)^(nodemedic|reaper) version .*$`)
)

// assertNormalizedGolden is assertGolden for a transcript that contains ages and versions.
func (s *shell) assertNormalizedGolden() {
	s.t.Helper()
	text := agePattern.ReplaceAllString(s.transcript.String(), "  minutes ago")
	text = versionPattern.ReplaceAllString(wrappedTimePattern.ReplaceAllString(text, "since TIME"), "$1 version VERSION")
	s.transcript.Reset()
	s.transcript.WriteString(text)
	s.assertGolden()
}
