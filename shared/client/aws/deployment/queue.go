package deployment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

const (
	maxMessagesPerCall   = 10
	maxVisibilityTimeout = 11 * time.Hour // the SQS maximum is 12 hours
)

// Queue is the dead-letter queue.
type Queue struct {
	url string
	sqs *sqs.Client
}

// Message is a message received from the dead-letter queue.
type Message struct{ ID, Body, ReceiptHandle string }

// DeadLetterQueue returns the deployment's dead-letter queue.
func (d *Deployment) DeadLetterQueue() (Queue, error) {
	if d.DeadLetterQueueURL == "" {
		return Queue{}, errors.New("the deployment's SSM parameter has no deadLetterQueueUrl")
	}
	return Queue{d.DeadLetterQueueURL, sqs.NewFromConfig(d.client.Config())}, nil
}

// Name returns the queue name.
func (q Queue) Name() string { return path.Base(q.url) }

// CountDeadLetters returns the approximate number of messages in the queue, including in-flight messages.
func (d *Deployment) CountDeadLetters(ctx context.Context) (int, error) {
	q, err := d.DeadLetterQueue()
	if err != nil {
		return 0, err
	}
	attributeNames := []types.QueueAttributeName{types.QueueAttributeNameApproximateNumberOfMessages, types.QueueAttributeNameApproximateNumberOfMessagesNotVisible}
	output, err := q.sqs.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{QueueUrl: &q.url, AttributeNames: attributeNames})
	if err != nil {
		return 0, wrapError("count the dead letters", err)
	}
	var total int
	for _, name := range attributeNames {
		count, err := strconv.Atoi(output.Attributes[string(name)])
		if err != nil {
			return 0, fmt.Errorf("count the dead letters: %s: %w", name, err)
		}
		total += count
	}
	return total, nil
}

// Receive returns up to maxMessagesPerCall messages, which become invisible for visibilityTimeout. The result is empty if no
// message is visible.
func (q Queue) Receive(ctx context.Context, visibilityTimeout time.Duration) ([]Message, error) {
	output, err := q.sqs.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
		QueueUrl: &q.url, MaxNumberOfMessages: maxMessagesPerCall, VisibilityTimeout: int32(min(visibilityTimeout, maxVisibilityTimeout).Seconds()),
		WaitTimeSeconds: 2, // short polling queries only some SQS servers and can miss messages
	})
	if err != nil {
		return nil, wrapError("read the dead-letter queue", err)
	}
	messages := make([]Message, len(output.Messages))
	for i, m := range output.Messages {
		messages[i] = Message{aws.ToString(m.MessageId), aws.ToString(m.Body), aws.ToString(m.ReceiptHandle)}
	}
	return messages, nil
}

// Delete deletes messages, and returns those that were deleted.
func (q Queue) Delete(ctx context.Context, messages []Message) ([]Message, error) {
	return callInBatches("delete dead letters", messages, func(batch []Message) ([]types.BatchResultErrorEntry, error) {
		input := &sqs.DeleteMessageBatchInput{QueueUrl: &q.url}
		for i, m := range batch {
			input.Entries = append(input.Entries, types.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: &m.ReceiptHandle})
		}
		output, err := q.sqs.DeleteMessageBatch(ctx, input)
		if err != nil {
			return nil, err
		}
		return output.Failed, nil
	})
}

// ResetVisibility makes messages visible again by setting their visibility timeout to zero.
func (q Queue) ResetVisibility(ctx context.Context, messages []Message) error {
	_, err := callInBatches("make dead letters visible again", messages, func(batch []Message) ([]types.BatchResultErrorEntry, error) {
		input := &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: &q.url}
		for i, m := range batch {
			input.Entries = append(input.Entries, types.ChangeMessageVisibilityBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: &m.ReceiptHandle})
		}
		output, err := q.sqs.ChangeMessageVisibilityBatch(ctx, input)
		if err != nil {
			return nil, err
		}
		return output.Failed, nil
	})
	return err
}

// callInBatches returns the messages for which call succeeded. SQS reports per-message failures in a successful response.
func callInBatches(operation string, messages []Message, call func([]Message) ([]types.BatchResultErrorEntry, error)) (succeeded []Message, err error) {
	type outcome struct {
		done []Message
		err  error
	}
	for _, o := range parallel.Map(8, slices.Collect(slices.Chunk(messages, maxMessagesPerCall)), func(batch []Message) (o outcome) {
		failures, err := call(batch)
		if err != nil {
			return outcome{err: wrapError(operation, err)}
		}
		for i, m := range batch {
			if index := slices.IndexFunc(failures, func(r types.BatchResultErrorEntry) bool { return aws.ToString(r.Id) == strconv.Itoa(i) }); index >= 0 {
				o.err = fmt.Errorf("%s: %s: %s", operation, aws.ToString(failures[index].Code), aws.ToString(failures[index].Message))
			} else {
				o.done = append(o.done, m)
			}
		}
		return o
	}) {
		succeeded, err = append(succeeded, o.done...), cmp.Or(err, o.err)
	}
	return succeeded, err
}
