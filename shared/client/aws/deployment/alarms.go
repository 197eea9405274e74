package deployment

import (
	"context"
	"path"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch/schemas"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch/types"
	"github.com/aws/smithy-go/transport/http/protocol/awsjson"

	"github.com/nodemedic/nodemedic/shared/job/event"
)

// Alarm is one of the deployment's CloudWatch alarms.
type Alarm struct {
	Name        string         `json:"name"`
	State       string         `json:"state"` // OK, ALARM or INSUFFICIENT_DATA
	Since       time.Time      `json:"since,omitzero"`
	Description string         `json:"description,omitempty"`
	Function    event.Function `json:"function,omitempty"` // empty for the dead-letter queue's alarm
	Metric      string         `json:"metric,omitempty"`   // empty for a metric math alarm
}

// IsFiring reports whether the alarm is in the ALARM state.
func (a Alarm) IsFiring() bool { return a.State == string(types.StateValueAlarm) }

// ListAlarms returns the deployment's alarms.
func (d *Deployment) ListAlarms(ctx context.Context) ([]Alarm, error) {
	// CloudWatch supports both JSON and the SDK's default, CBOR. Emulators support only JSON, which the AWS CLI also uses.
	client := cloudwatch.NewFromConfig(d.client.Config(), func(o *cloudwatch.Options) {
		o.Protocol, o.Retryer = awsjson.New10(schemas.GraniteServiceVersion20100801), newThrottleRetryer(o.Retryer)
	})
	var alarms []Alarm
	pages := cloudwatch.NewDescribeAlarmsPaginator(client, &cloudwatch.DescribeAlarmsInput{AlarmNamePrefix: new("nodemedic-" + d.cluster + "-")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, wrapError("read the alarms", err)
		}
		for _, alarm := range page.MetricAlarms {
			// The name prefix for cluster "prod" also matches the alarms of cluster "prod-eu".
			dimensions := collectDimensions(alarm)
			if dimensions["Cluster"] == d.cluster || dimensions["QueueName"] == path.Base(d.DeadLetterQueueURL) {
				alarms = append(alarms, Alarm{
					Name: aws.ToString(alarm.AlarmName), State: string(alarm.StateValue), Since: aws.ToTime(alarm.StateUpdatedTimestamp).UTC(),
					Description: aws.ToString(alarm.AlarmDescription), Function: event.Function(dimensions["Function"]), Metric: aws.ToString(alarm.MetricName),
				})
			}
		}
	}
	return alarms, nil
}

// collectDimensions returns the dimensions of all of the alarm's metrics, by name.
func collectDimensions(alarm types.MetricAlarm) map[string]string {
	dimensions := alarm.Dimensions
	for _, query := range alarm.Metrics {
		if query.MetricStat != nil && query.MetricStat.Metric != nil {
			dimensions = append(dimensions, query.MetricStat.Metric.Dimensions...)
		}
	}
	byName := map[string]string{}
	for _, dimension := range dimensions {
		byName[aws.ToString(dimension.Name)] = aws.ToString(dimension.Value)
	}
	return byName
}
