package event

import (
	"fmt"
	"regexp"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// This file parses the advance notices of an instance's termination, other than the two-minute interruption warnings.

func parseRebalance(e eventBridgeEvent, d instanceDetail) (Payload, error) {
	if d.ID == "" {
		return nil, newMissingFieldError("detail.instance-id")
	}
	issuedAt, err := parseTime("time", e.Time)
	return Rebalance{Instance: d.ID, IssuedAt: issuedAt}, err
}

type lifecycleDetail struct {
	Instance instance.ID `json:"EC2InstanceId"`
	Group    string      `json:"AutoScalingGroupName"`
	Hook     string      `json:"LifecycleHookName"`
}

func parseLifecycleAction(_ eventBridgeEvent, d lifecycleDetail) (Payload, error) {
	switch {
	case d.Instance == "":
		return nil, newMissingFieldError("detail.EC2InstanceId")
	case d.Group == "":
		return nil, newMissingFieldError("detail.AutoScalingGroupName")
	case d.Hook == "":
		return nil, newMissingFieldError("detail.LifecycleHookName")
	}
	return LifecycleAction(d), nil
}

type healthDetail struct {
	Service  string `json:"service"`
	Category string `json:"eventTypeCategory"`
	Entities []struct {
		Value string `json:"entityValue"` // an ID or an ARN
	} `json:"affectedEntities"`
}

//nolint:unparam // Every parser has this signature.
func parseMaintenance(_ eventBridgeEvent, d healthDetail) (Payload, error) {
	var maintenance Maintenance
	if d.Service == "EC2" && d.Category == "scheduledChange" {
		for _, entity := range d.Entities {
			maintenance.AffectedInstances = append(maintenance.AffectedInstances, instance.ExtractIDs(entity.Value)...)
		}
	}
	return maintenance, nil
}

type capacityBlockDetail struct {
	Reservation string `json:"capacity-reservation-id"`
	End         string `json:"end-date"`
}

// reservationIDPattern prevents wildcards from reaching EC2 filters.
var reservationIDPattern = regexp.MustCompile(`^cr-[0-9a-f]{8,17}$`)

func parseCapacityBlockExpiration(_ eventBridgeEvent, d capacityBlockDetail) (Payload, error) {
	if !reservationIDPattern.MatchString(d.Reservation) {
		return nil, fmt.Errorf(`"detail.capacity-reservation-id" is %.40q: expected an ID such as cr-0123456789abcdef0`, d.Reservation)
	}
	end, err := parseTime("detail.end-date", d.End)
	return CapacityBlockExpiration{ReservationID: d.Reservation, EndTime: end}, err
}
