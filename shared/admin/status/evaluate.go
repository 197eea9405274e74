package status

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/job/settings"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// essentialFunctions are required to protect a cluster. The others only report, or are expected to stay in dry run for a
// long trial.
var essentialFunctions = []event.Function{event.Reaper, event.Drainer, event.NodeClass}

const checkCommand = "nodemedic check --remote"

// evaluation computes a Status and its entries from observations.
type evaluation struct {
	observations
	region string

	status         Status
	entries        []report.Entry
	findingIndexes map[findingKey]int // the index in entries of each active finding
}

// findingKey identifies the same finding across functions.
type findingKey struct {
	reason   report.Reason
	subject  string
	instance instance.ID
}

func evaluateStatus(observed observations, region string) (Status, []report.Entry) {
	e := evaluation{observations: observed, region: region, findingIndexes: map[findingKey]int{}}
	e.status = Status{Protection: Protected, Drains: []report.Entry{}}
	for _, f := range observed.functions {
		e.status.Functions = append(e.status.Functions, e.evaluateFunction(f))
	}
	e.evaluateAlarms()
	e.evaluateRules()
	e.evaluateDeadLetters()
	return e.status, e.entries
}

// addFinding reports a problem with the deployment, and sets the status to Unprotected if isUnprotected is true.
func (e *evaluation) addFinding(entry report.Entry, reason report.Reason, message string, isUnprotected bool) {
	e.entries = append(e.entries, entry.WithOutcome(report.Finding, reason, message))
	if isUnprotected {
		e.status.Protection = Unprotected
	}
}

func (e *evaluation) addWarning(entry report.Entry, reason report.Reason, message string) {
	e.entries = append(e.entries, entry.WithOutcome(report.Warning, reason, message))
}

// recordReadError reports err as a failure if it is not nil, and returns whether it did.
func (e *evaluation) recordReadError(err error) bool {
	if err == nil {
		return false
	}
	e.entries = append(e.entries, report.Entry{}.WithError(err))
	if e.status.Protection == Protected {
		e.status.Protection = Unknown
	}
	return true
}

func newFunctionEntry(function event.Function) report.Entry {
	return report.Entry{Object: report.Object{Kind: "Function", Name: string(function)}}
}

func (e *evaluation) evaluateFunction(f observedFunction) Function {
	if !f.deployed {
		// Any other function may be disabled deliberately, because another tool does its work.
		if f.name == event.Reaper {
			e.addFinding(newFunctionEntry(f.name), report.ReaperDisabled, "the function is disabled, so the Nodes of terminated instances are not deleted", true)
		}
		return Function{Name: f.name, Mode: Disabled}
	}
	function := Function{Name: f.name, Mode: UnknownMode}
	if !e.recordReadError(f.configurationErr) {
		function.Mode, function.Settings = e.evaluateMode(f), settings.FilterVariables(f.configuration.Environment)
	}
	if e.recordReadError(f.runsErr) {
		return function
	}
	if f.runs.last.endedAt.After(f.configuration.LastModified) {
		function.Version = f.runs.last.version
	}
	function.LastSuccessfulRun = f.runs.lastSuccessful.endedAt
	if e.hasSchedule(f) { // a successful manual request does not show that the schedule works
		function.LastSuccessfulRun = f.runs.lastSuccessfulScheduled.endedAt
		e.evaluateSchedule(f)
	}
	return function
}

func (e *evaluation) evaluateMode(f observedFunction) Mode {
	if reason := f.configuration.FailureReason; reason != "" {
		e.addFinding(newFunctionEntry(f.name), report.CannotRun, "Lambda cannot run the function: "+reason, slices.Contains(essentialFunctions, f.name))
	}
	if f.configuration.Environment == nil {
		return UnknownMode
	}
	if isDryRun, _ := strconv.ParseBool(f.configuration.Environment[settings.DryRunVariable]); !isDryRun {
		return Enabled
	}
	const message = "DRY_RUN is set, so the function only logs planned changes"
	if slices.Contains(essentialFunctions, f.name) {
		e.addFinding(newFunctionEntry(f.name), report.InDryRun, message, true)
	} else {
		e.addWarning(newFunctionEntry(f.name), report.InDryRun, message)
	}
	return DryRun
}

// hasSchedule reports whether f has a schedule, which depends on the deployed version.
func (e *evaluation) hasSchedule(f observedFunction) bool {
	isScheduleAlarm := func(alarm deployment.Alarm) bool {
		return alarm.Function == f.name && alarm.Metric == report.SweepsMetric
	}
	return f.name == event.Reaper || !f.runs.lastScheduled.endedAt.IsZero() || slices.ContainsFunc(e.alarms, isScheduleAlarm)
}

func (e *evaluation) evaluateSchedule(f observedFunction) {
	entry, last := newFunctionEntry(f.name), f.runs.lastScheduled
	entry.Fix = checkCommand
	for _, logged := range last.entries {
		switch {
		case logged.Outcome == report.Failed && len(entry.Evidence) < 3:
			entry.Evidence = append(entry.Evidence, logged.FormatMessage())
		case logged.Reason == report.DrainInProgress:
			e.status.Drains = append(e.status.Drains, logged)
		case logged.Outcome == report.Finding && logged.Action != report.FindingCleared:
			e.addActiveFinding(logged)
		}
	}
	switch {
	case e.observedAt.Sub(f.runs.lastSuccessfulScheduled.endedAt) > maxScheduledRunAge:
		message := fmt.Sprintf("no scheduled run has finished without a failure in the last %d minutes", maxScheduledRunAge/time.Minute)
		e.addFinding(entry, report.NoGoodRun, message, slices.Contains(essentialFunctions, f.name))
	case last.failed:
		e.addWarning(entry, report.LastRunFailed, "its last scheduled run failed")
	}
}

// addActiveFinding adds finding once even if several functions report it, and prefers an entry that has a Fix.
func (e *evaluation) addActiveFinding(finding report.Entry) {
	finding.Action = ""
	if finding.Reason == report.NoSuchCluster { // such a run reports no failure, but cannot protect the cluster
		e.status.Protection = Unprotected
	}
	key := findingKey{finding.Reason, finding.Subject(), finding.Instance}
	switch index, exists := e.findingIndexes[key]; {
	case !exists:
		e.findingIndexes[key], e.entries = len(e.entries), append(e.entries, finding)
	case e.entries[index].Fix == "":
		e.entries[index] = finding
	}
}

func (e *evaluation) evaluateAlarms() {
	if e.recordReadError(e.alarmsErr) {
		return
	}
	e.status.Alarms = append([]deployment.Alarm{}, e.alarms...)
	for _, alarm := range e.alarms {
		// The dead-letter count is read directly, and its alarm lags by minutes.
		if !alarm.IsFiring() || alarm.Function == "" && e.deadLettersErr == nil {
			continue
		}
		entry := report.Entry{Object: report.Object{Kind: "Alarm", Name: alarm.Name}, Evidence: []string{alarm.Description}}
		isUnprotected := slices.Contains(essentialFunctions, alarm.Function) && alarm.Metric != report.FindingsMetric
		e.addFinding(entry, report.AlarmFiring, "firing since "+alarm.Since.Format(time.RFC3339), isUnprotected)
	}
}

func (e *evaluation) evaluateRules() {
	for _, rule := range e.rules {
		if !e.recordReadError(rule.err) && !rule.enabled {
			name := path.Base(rule.arn)
			entry := report.Entry{Object: report.Object{Kind: "Rule", Name: name}, Fix: shell.FormatCommand("aws", "events", "enable-rule", "--region", e.region, "--name", name)}
			e.addFinding(entry, report.RuleDisabled, "the rule is disabled, so its events are not delivered", true)
		}
	}
}

func (e *evaluation) evaluateDeadLetters() {
	if e.recordReadError(e.deadLettersErr) {
		return
	}
	e.status.DeadLetters = &e.deadLetterCount
	if e.deadLetterCount > 0 {
		e.entries, e.status.Protection = append(e.entries, newDeadLettersEntry(report.Finding, e.deadLetterCount)), Unprotected
	}
}

func newDeadLettersEntry(outcome report.Outcome, count int) report.Entry {
	message := "the dead-letter queue contains " + report.FormatCount(count, "event") + " that could not be handled"
	return report.Entry{Fix: "nodemedic replay --dlq"}.WithOutcome(outcome, report.DeadLetters, message)
}
