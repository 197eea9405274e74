package deployment

import (
	"context"
	"errors"
	"path"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
)

// ValidateReplayTarget returns an error if the deployment lacks the archive, event bus or rules that a replay requires.
func (d *Deployment) ValidateReplayTarget() error {
	switch {
	case d.ArchiveARN == "" || d.EventBusARN == "":
		return errors.New("the deployment's SSM parameter has no archiveArn or eventBusArn")
	case len(d.RuleARNs) == 0:
		return errors.New("the deployment's SSM parameter has no ruleArns: without them EventBridge would replay to every rule on the bus, including Karpenter's")
	}
	return nil
}

// IsRuleEnabled reports whether the EventBridge rule with the given ARN is enabled.
func (d *Deployment) IsRuleEnabled(ctx context.Context, arn string) (bool, error) {
	output, err := eventbridge.NewFromConfig(d.client.Config()).DescribeRule(ctx, &eventbridge.DescribeRuleInput{Name: new(path.Base(arn))})
	if err != nil {
		return false, wrapError("describe rule "+path.Base(arn), err)
	}
	return output.State != types.RuleStateDisabled, nil
}

// StartReplay replays the archived events between since and until to the deployment's rules only.
func (d *Deployment) StartReplay(ctx context.Context, name string, since, until time.Time) error {
	if err := d.ValidateReplayTarget(); err != nil {
		return err
	}
	_, err := eventbridge.NewFromConfig(d.client.Config()).StartReplay(ctx, &eventbridge.StartReplayInput{
		ReplayName: &name, EventSourceArn: &d.ArchiveARN, EventStartTime: &since, EventEndTime: &until,
		Destination: &types.ReplayDestination{Arn: &d.EventBusARN, FilterArns: d.RuleARNs},
	})
	// The name is unique, so AlreadyExists means that an earlier attempt of this call succeeded.
	if _, started := errors.AsType[*types.ResourceAlreadyExistsException](err); err != nil && !started {
		return wrapError("start the replay", err)
	}
	return nil
}

// ReplayStatus is the state of an archive replay.
type ReplayStatus struct {
	State, Reason           string
	LastEventTime           time.Time // the time of the last event replayed; zero before the first
	IsTerminal, IsCompleted bool
}

// DescribeReplay returns the status of the named replay.
func (d *Deployment) DescribeReplay(ctx context.Context, name string) (ReplayStatus, error) {
	output, err := eventbridge.NewFromConfig(d.client.Config()).DescribeReplay(ctx, &eventbridge.DescribeReplayInput{ReplayName: &name})
	if err != nil {
		return ReplayStatus{}, wrapError("describe replay "+name, err)
	}
	completed := output.State == types.ReplayStateCompleted
	return ReplayStatus{
		State: string(output.State), Reason: aws.ToString(output.StateReason), LastEventTime: aws.ToTime(output.EventLastReplayedTime),
		IsCompleted: completed, IsTerminal: completed || output.State == types.ReplayStateFailed || output.State == types.ReplayStateCancelled,
	}, nil
}
