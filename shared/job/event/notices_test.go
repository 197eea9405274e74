package event_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodemedic/nodemedic/shared/job/event"
)

func TestNoticesAreParsedOrRejectedByField(t *testing.T) {
	const (
		lifecycle = "aws.autoscaling/EC2 Instance-terminate Lifecycle Action"
		health    = "aws.health/AWS Health Event"
		block     = `{"capacity-reservation-id":"cr-0123456789abcdef0","end-date":"2027-01-02T16:00:00Z"}`
		entities  = `"affectedEntities":[{"entityValue":"i-00000001"},{"entityValue":"arn:aws:ec2:us-west-2:1:instance/i-00000002"},{"entityValue":"vol-1"}]`
	)
	for _, test := range []struct{ origin, detail, expected string }{
		{lifecycle, `{"EC2InstanceId":"i-00000001","AutoScalingGroupName":"workers","LifecycleHookName":"nodemedic"}`, "[drainer] {i-00000001 workers nodemedic}"},
		{lifecycle, `{"EC2InstanceId":"i-00000001","AutoScalingGroupName":"workers"}`, "detail.LifecycleHookName"},
		{lifecycle, `{"EC2InstanceId":"*"}`, "not an instance id"},
		{health, `{"service":"EC2","eventTypeCategory":"scheduledChange",` + entities + `}`, "[drainer] {[i-00000001 i-00000002]}"},
		{health, `{"service":"EC2","eventTypeCategory":"issue",` + entities + `}`, "[] {[]}"},
		{health, `{"service":"RDS","eventTypeCategory":"scheduledChange",` + entities + `}`, "[] {[]}"},
		{"aws.ec2/EC2 Instance Rebalance Recommendation", `{"instance-id":"i-00000001"}`, "[drainer] {i-00000001 2027-01-02 15:00:00"},
		{"aws.ec2/Capacity Block Expiration Warning", block, "[drainer] {{} cr-0123456789abcdef0 2027-01-02 16:00:00"},
		{"aws.ec2/Capacity Block Reservation Expiration Warning", block, "[drainer] {{} cr-0123456789abcdef0"},
		{"aws.ec2/Capacity Block Expiration Warning", `{"capacity-reservation-id":"cr-*"}`, "detail.capacity-reservation-id"},
		{"aws.ec2/EC2 Instance State-change Notification", `{"instance-id":"i-00000001","state":"stopping"}`, "[drainer]"},
	} {
		source, detailType, _ := strings.Cut(test.origin, "/")
		e, err := event.DecodeEvent(fmt.Appendf(nil, `{"source":%q,"detail-type":%q,"time":"2027-01-02T15:00:00Z","detail":%s}`, source, detailType, test.detail))
		actual := fmt.Sprint(err)
		if err == nil {
			actual = fmt.Sprint(e.Payload.Owners(), e.Payload)
		}
		if !strings.Contains(actual, test.expected) {
			t.Errorf("%s %s: got %s, expected %s", test.origin, test.detail, actual, test.expected)
		}
	}
}
