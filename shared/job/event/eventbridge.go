package event

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// interruptionNoticePeriod is the time between an EC2 interruption warning and the interruption.
const interruptionNoticePeriod = 2 * time.Minute

// eventBridgeEvent is the JSON form of an EventBridge event. It omits "resources", because the type of that field varies and
// a spot warning has a malformed ARN in it.
type eventBridgeEvent struct {
	ID         string          `json:"id"`
	Account    string          `json:"account"`
	Region     string          `json:"region"`
	Source     string          `json:"source"`
	DetailType string          `json:"detail-type"`
	Time       string          `json:"time"`
	ReplayName string          `json:"replay-name"`
	Detail     json.RawMessage `json:"detail"`
}

type eventType struct{ source, detailType string }

var payloadParsers = map[eventType]func(eventBridgeEvent) (Payload, error){
	{"aws.ec2", "EC2 Instance State-change Notification"}:                 withDetail(parseStateChange),
	{"aws.ec2", "EC2 Spot Instance Interruption Warning"}:                 withDetail(parseSpotWarning),
	{"aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning"}: withDetail(parseReservationWarning),
	{"aws.ec2", "EC2 Instance Rebalance Recommendation"}:                  withDetail(parseRebalance),
	{"aws.ec2", "Capacity Block Expiration Warning"}:                      withDetail(parseCapacityBlockExpiration),
	{"aws.ec2", "Capacity Block Reservation Expiration Warning"}:          withDetail(parseCapacityBlockExpiration),
	{"aws.autoscaling", "EC2 Instance-terminate Lifecycle Action"}:        withDetail(parseLifecycleAction),
	{"aws.health", "AWS Health Event"}:                                    withDetail(parseMaintenance),
	{"aws.ec2", "EC2 AMI State Change"}:                                   withDetail(parseImageChange),
	{"aws.ssm", "Parameter Store Change"}:                                 withDetail(parseParameterChange),
	{"nodemedic", string(report.NodeReaped)}:                              withDetail(parseNodeReaped),
	{"aws.events", "Scheduled Event"}:                                     parseSchedule,
}

func (e eventBridgeEvent) toEvent(raw []byte) (Event, error) {
	if e.Source == "" || e.DetailType == "" {
		return Event{}, errors.New(`an event needs both "source" and "detail-type"`)
	}
	payload, err := e.parsePayload()
	if err != nil {
		return Event{}, fmt.Errorf("%s: %w", e.DetailType, err)
	}
	sentAt, _ := time.Parse(time.RFC3339, e.Time) // parsers that depend on the time have validated it
	envelope := Envelope{ID: e.ID, Account: e.Account, Region: e.Region, Source: e.Source, DetailType: e.DetailType, Time: sentAt, ReplayName: e.ReplayName}
	return Event{Envelope: envelope, Payload: payload, Raw: raw}, nil
}

func (e eventBridgeEvent) parsePayload() (Payload, error) {
	parse, known := payloadParsers[eventType{e.Source, e.DetailType}]
	if !known {
		return Unknown{}, nil
	}
	return parse(e)
}

func withDetail[D any](parse func(eventBridgeEvent, D) (Payload, error)) func(eventBridgeEvent) (Payload, error) {
	return func(e eventBridgeEvent) (Payload, error) {
		var detail D
		if len(e.Detail) == 0 {
			return nil, newMissingFieldError("detail")
		}
		if err := unmarshal(e.Detail, &detail); err != nil {
			return nil, fmt.Errorf("detail: %w", err)
		}
		return parse(e, detail)
	}
}

func newMissingFieldError(field string) error { return fmt.Errorf("%q is missing", field) }

//nolint:unparam // Every parser has this signature.
func parseSchedule(eventBridgeEvent) (Payload, error) { return Schedule{}, nil }

type instanceDetail struct {
	ID              instance.ID `json:"instance-id"`
	State           string      `json:"state"`
	Action          string      `json:"instance-action"`
	TerminationTime string      `json:"instance-termination-time"`
}

func parseStateChange(_ eventBridgeEvent, d instanceDetail) (Payload, error) {
	switch {
	case d.ID == "":
		return nil, newMissingFieldError("detail.instance-id")
	case d.State == "":
		return nil, newMissingFieldError("detail.state")
	}
	return StateChange{Instance: d.ID, State: instance.State(d.State)}, nil
}

func parseSpotWarning(e eventBridgeEvent, d instanceDetail) (Payload, error) {
	warning, err := parseWarning(e, d)
	warning.Spot = true
	return warning, err
}

func parseReservationWarning(e eventBridgeEvent, d instanceDetail) (Payload, error) {
	return parseWarning(e, d)
}

func parseWarning(e eventBridgeEvent, d instanceDetail) (InterruptionWarning, error) {
	if d.ID == "" {
		return InterruptionWarning{}, newMissingFieldError("detail.instance-id")
	}
	if d.Action == "" {
		return InterruptionWarning{}, newMissingFieldError("detail.instance-action")
	}
	issuedAt, err := parseTime("time", e.Time)
	if err != nil {
		return InterruptionWarning{}, err
	}
	warning := InterruptionWarning{Instance: d.ID, Action: d.Action, IssuedAt: issuedAt, Deadline: issuedAt.Add(interruptionNoticePeriod)}
	if d.TerminationTime != "" {
		warning.Deadline, err = parseTime("detail.instance-termination-time", d.TerminationTime)
	}
	return warning, err
}

func parseTime(field, text string) (time.Time, error) {
	parsed, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return parsed, fmt.Errorf("%q is %.40q: expected a time such as 2027-01-02T15:04:05Z", field, text)
	}
	return parsed, nil
}

func parseImageChange(_ eventBridgeEvent, d struct{ ImageID string }) (Payload, error) {
	if d.ImageID == "" {
		return nil, newMissingFieldError("detail.ImageId")
	}
	return ImageChange{ImageID: d.ImageID}, nil
}

func parseParameterChange(_ eventBridgeEvent, d struct{ Name string }) (Payload, error) {
	if d.Name == "" {
		return nil, newMissingFieldError("detail.name")
	}
	return ParameterChange{Name: d.Name}, nil
}

func parseNodeReaped(_ eventBridgeEvent, d report.Detail) (Payload, error) {
	if d.NodeClass.Terminating && d.NodeClass.Name == "" {
		return nil, newMissingFieldError("detail.nodeClass.name")
	}
	return NodeReaped{Cluster: d.Cluster, Class: d.NodeClass.Name, ClassTerminating: d.NodeClass.Terminating}, nil
}
