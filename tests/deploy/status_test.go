//go:build deploy

package deploy

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/cloudwatch"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch/schemas"
	alarms "github.com/aws/aws-sdk-go-v2/service/cloudwatch/types"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	logs "github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"
	"github.com/aws/smithy-go/transport/http/protocol/awsjson"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/admin/history"
	"github.com/nodemedic/nodemedic/shared/admin/status"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// logSweep writes the log lines of a sweep to the log group of function, since moto runs no function.
func (a account) logSweep(t *testing.T, function string, entries ...report.Entry) {
	result := report.Result{Cluster: testbed.ClusterName, Function: function, Version: "9.9.9", Entries: entries}
	var lines strings.Builder
	for _, entry := range entries {
		result.LogEntry(t.Context(), report.NewLogger(&lines), entry)
	}
	requireNoError(t, result.WriteMetrics(&lines, time.Now(), true))

	client := cloudwatchlogs.NewFromConfig(a.newConfig())
	input := &cloudwatchlogs.PutLogEventsInput{LogGroupName: new(testbed.LogGroup(testbed.ClusterName, testbed.Role(function))), LogStreamName: new("sweep")}
	for line := range strings.Lines(lines.String()) {
		input.LogEvents = append(input.LogEvents, logs.InputLogEvent{Timestamp: new(time.Now().UnixMilli()), Message: &line})
	}
	_, err := client.CreateLogStream(t.Context(), &cloudwatchlogs.CreateLogStreamInput{LogGroupName: input.LogGroupName, LogStreamName: input.LogStreamName})
	requireNoError(t, err)
	_, err = client.PutLogEvents(t.Context(), input)
	requireNoError(t, err)
}

// triggerAlarm creates an alarm like the deployment's errors alarms, and sets it to ALARM. Neither deployment can create those
// in moto.
func (a account) triggerAlarm(t *testing.T, name, function string) {
	client := cloudwatch.NewFromConfig(a.newConfig(), func(o *cloudwatch.Options) { o.Protocol = awsjson.New10(schemas.GraniteServiceVersion20100801) })
	metric := &alarms.Metric{Namespace: new("nodemedic"), MetricName: new("Failures"), Dimensions: []alarms.Dimension{
		{Name: new("Cluster"), Value: new(testbed.ClusterName)}, {Name: new("Function"), Value: &function},
	}}
	_, err := client.PutMetricAlarm(t.Context(), &cloudwatch.PutMetricAlarmInput{
		AlarmName: &name, ComparisonOperator: alarms.ComparisonOperatorGreaterThanThreshold, Threshold: new(0.0), EvaluationPeriods: new(int32(1)),
		Metrics: []alarms.MetricDataQuery{{Id: new("failures"), MetricStat: &alarms.MetricStat{Metric: metric, Stat: new("Sum"), Period: new(int32(300))}}},
	})
	requireNoError(t, err)
	_, err = client.SetAlarmState(t.Context(), &cloudwatch.SetAlarmStateInput{AlarmName: &name, StateValue: alarms.StateValueAlarm, StateReason: new("a test")})
	requireNoError(t, err)
}

func TestStatusAndHistoryReadBothDeployments(t *testing.T) {
	t.Parallel()
	binary := testbed.BuildBinary(t, "nodemedic")
	defaults.forTemplateAndModule(t, func(t *testing.T, a account, _ deployment) {
		runNodemedic := func(line string) []byte {
			return runCommand(t, a.setEndpoint(newIsolatedCommand(sharedTempDir, binary, strings.Fields(line+" -o json")...)))
		}
		reapedEntry := report.Entry{Action: report.NodeReaped, Object: report.Object{Kind: "Node", Name: "dead"}}.WithOutcome(report.Changed, "InstanceTerminated", "it is gone")
		a.logSweep(t, "reaper", reapedEntry, report.Entry{}.WithOutcome(report.Skipped, report.OfNoInterest, "nothing"))

		got := decodeJSON[printer.Report](t, runNodemedic("status --cluster demo")).Status
		reaper := got.Functions[slices.IndexFunc(got.Functions, func(f status.Function) bool { return f.Name == "reaper" })]
		if got.Protection != status.Protected || reaper.Mode != status.Enabled || reaper.LastSuccessfulRun.IsZero() || reaper.Settings["EVENT_BUS_NAME"] != "default" {
			t.Errorf("the status is %+v, expected Protected, with an enabled reaper that has run", got)
		}
		if record := decodeJSON[history.Record](t, runNodemedic("history --cluster demo")); record.Object != reapedEntry.Object || record.Account != testbed.Account {
			t.Errorf("the history record is %+v, expected the reaped Node in this account", record)
		}

		const alarm = "nodemedic-demo-drainer-errors-of-a-test"
		a.triggerAlarm(t, alarm, "drainer")
		all := a.setEndpoint(newIsolatedCommand(sharedTempDir, binary, "status", "--all-clusters"))
		output, _ := all.Output()
		if all.ProcessState.ExitCode() == 0 || !strings.Contains(string(output), "Alarm "+alarm+" [AlarmFiring]") {
			t.Errorf("expected an AlarmFiring finding and a non-zero exit code, got:\n%s", output)
		}
	})
}
