package fakeaws

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

func init() {
	registerOperation("monitoring:DescribeAlarms", withInput(describeAlarms)) // CloudWatch's signing name is "monitoring"
	registerOperation("events:DescribeRule", withInput(describeRule))
}

// Alarm is a CloudWatch alarm on one metric.
type Alarm struct {
	Name, Description, Metric string
	Dimensions                map[string]string
	State                     string // defaults to "OK"
	Since                     time.Time
}

type alarmStore struct{ byName map[string]Alarm }

// PutAlarm creates or replaces an alarm.
func (s *Server) PutAlarm(alarm Alarm) {
	s.mu.Lock()
	defer s.mu.Unlock()
	alarms := getState[alarmStore](s)
	if alarms.byName == nil {
		alarms.byName = map[string]Alarm{}
	}
	alarms.byName[alarm.Name] = alarm
}

func describeAlarms(s *Server, in struct{ AlarmNamePrefix string }) (any, error) {
	type dimension struct{ Name, Value string }
	type metricAlarm struct {
		AlarmName, AlarmDescription, MetricName, StateValue string
		StateUpdatedTimestamp                               float64
		Dimensions                                          []dimension
	}
	var out struct{ MetricAlarms []metricAlarm }
	alarms := getState[alarmStore](s).byName
	for _, name := range slices.Sorted(maps.Keys(alarms)) {
		if alarm := alarms[name]; strings.HasPrefix(name, in.AlarmNamePrefix) {
			described := metricAlarm{name, alarm.Description, alarm.Metric, cmp.Or(alarm.State, "OK"), toEpochSeconds(cmp.Or(alarm.Since, time.Now())), nil}
			for key, value := range alarm.Dimensions {
				described.Dimensions = append(described.Dimensions, dimension{key, value})
			}
			out.MetricAlarms = append(out.MetricAlarms, described)
		}
	}
	return out, nil
}

type disabledRules struct{ names []string }

// DisableRule disables the named EventBridge rule. Every other rule name is reported as enabled.
func (s *Server) DisableRule(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	getState[disabledRules](s).names = append(getState[disabledRules](s).names, name)
}

func describeRule(s *Server, in struct{ Name string }) (any, error) {
	out := struct{ Name, State string }{in.Name, "ENABLED"}
	if slices.Contains(getState[disabledRules](s).names, in.Name) {
		out.State = "DISABLED"
	}
	return out, nil
}
