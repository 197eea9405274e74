package fakeaws

import (
	"cmp"
	"crypto/md5"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

func init() {
	for action, operation := range map[string]func(*queue, sqsInput) (sqsResult, *Error){
		"SendMessage": (*queue).sendMessage, "DeleteMessage": (*queue).deleteMessage, "ChangeMessageVisibility": (*queue).changeVisibility,
	} {
		registerOperation("sqs:"+action, withQueue(func(q *queue, in sqsInput) (any, error) {
			result, apiErr := operation(q, in)
			if apiErr != nil {
				return nil, apiErr
			}
			return result, nil
		}))
		registerOperation("sqs:"+action+"Batch", withQueue(func(q *queue, in sqsInput) (any, error) { return q.runBatch(in.Entries, operation) }))
	}
	registerOperation("sqs:GetQueueUrl", withQueue(func(q *queue, _ sqsInput) (any, error) { return map[string]string{"QueueUrl": q.url}, nil }))
	registerOperation("sqs:GetQueueAttributes", withQueue((*queue).getAttributes))
	registerOperation("sqs:ReceiveMessage", receiveMessage)
}

type queueStore struct{ byName map[string]*queue }

type queue struct {
	name, url string
	messages  []*message
}

type message struct {
	id, body          string
	attributes        json.RawMessage
	sentAt, visibleAt time.Time
	receiveCount      int
}

// sqsInput is the union of the inputs of every SQS operation and batch entry.
type sqsInput struct {
	QueueURL, QueueName, ID, MessageBody, ReceiptHandle string
	MessageAttributes                                   json.RawMessage
	MaxNumberOfMessages, WaitTimeSeconds                int
	VisibilityTimeout                                   *int
	Entries                                             []sqsInput
}

type sqsResult struct {
	ID               string `json:"Id,omitempty"`
	MessageID        string `json:"MessageId,omitempty"`
	MD5OfMessageBody string `json:",omitempty"`
	Code             string `json:",omitempty"`
	Message          string `json:",omitempty"`
	SenderFault      bool   `json:",omitempty"`
}

// Enqueue adds messages to the named queue, creating it if necessary, and returns the queue's URL.
func (s *Server) Enqueue(name string, bodies ...string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	store := getState[queueStore](s)
	if store.byName == nil {
		store.byName = map[string]*queue{}
	}
	if store.byName[name] == nil {
		store.byName[name] = &queue{name: name, url: s.URL + "/" + Account + "/" + name}
	}
	for _, body := range bodies {
		store.byName[name].addMessage(body, nil)
	}
	return store.byName[name].url
}

// ListMessages returns the message bodies in the named queue, including those in flight.
func (s *Server) ListMessages(name string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var bodies []string
	for _, m := range cmp.Or(getState[queueStore](s).byName[name], &queue{}).messages {
		bodies = append(bodies, m.body)
	}
	return bodies
}

func withQueue(operation func(*queue, sqsInput) (any, error)) Handler {
	return withInput(func(s *Server, in sqsInput) (any, error) {
		q := getState[queueStore](s).byName[cmp.Or(in.QueueName, path.Base(in.QueueURL))]
		if q == nil {
			return nil, newBadRequest("QueueDoesNotExist", "The specified queue does not exist.")
		}
		return operation(q, in)
	})
}

func computeMD5(body string) string { return fmt.Sprintf("%x", md5.Sum([]byte(body))) }

func (q *queue) addMessage(body string, attributes json.RawMessage) string {
	id := rand.Text()
	q.messages = append(q.messages, &message{id: id, body: body, attributes: attributes, sentAt: time.Now()})
	return id
}

func (q *queue) sendMessage(in sqsInput) (sqsResult, *Error) {
	if in.MessageBody == "" {
		return sqsResult{}, newBadRequest("MissingParameter", "The request must contain the parameter MessageBody.")
	}
	return sqsResult{MessageID: q.addMessage(in.MessageBody, in.MessageAttributes), MD5OfMessageBody: computeMD5(in.MessageBody)}, nil
}

func (m *message) receiptHandle() string { return m.id + "#" + strconv.Itoa(m.receiveCount) }

// deleteMessage succeeds without deleting anything if the receipt handle is outdated, as SQS may.
func (q *queue) deleteMessage(in sqsInput) (sqsResult, *Error) {
	if !strings.Contains(in.ReceiptHandle, "#") {
		return sqsResult{}, newBadRequest("ReceiptHandleIsInvalid", "The receipt handle is not valid.")
	}
	q.messages = slices.DeleteFunc(q.messages, func(m *message) bool { return m.receiptHandle() == in.ReceiptHandle })
	return sqsResult{}, nil
}

func (q *queue) changeVisibility(in sqsInput) (sqsResult, *Error) {
	for _, m := range q.messages {
		if m.receiptHandle() == in.ReceiptHandle {
			m.setVisibilityTimeout(in.VisibilityTimeout, 0)
			return sqsResult{}, nil
		}
	}
	return sqsResult{}, newBadRequest("ReceiptHandleIsInvalid", "The receipt handle is not valid.")
}

func (m *message) setVisibilityTimeout(seconds *int, defaultSeconds int) {
	m.visibleAt = time.Now().Add(time.Duration(*cmp.Or(seconds, &defaultSeconds)) * time.Second)
}

func (q *queue) runBatch(entries []sqsInput, operation func(*queue, sqsInput) (sqsResult, *Error)) (any, error) {
	if len(entries) == 0 {
		return nil, newBadRequest("EmptyBatchRequest", "The batch has no entries.")
	}
	if len(entries) > 10 {
		return nil, newBadRequest("TooManyEntriesInBatchRequest", "The batch has %d entries; the limit is 10.", len(entries))
	}
	out := struct{ Successful, Failed []sqsResult }{[]sqsResult{}, []sqsResult{}}
	for _, entry := range entries {
		if result, apiErr := operation(q, entry); apiErr != nil {
			out.Failed = append(out.Failed, sqsResult{ID: entry.ID, Code: apiErr.Code, Message: apiErr.Message, SenderFault: true})
		} else {
			result.ID = entry.ID
			out.Successful = append(out.Successful, result)
		}
	}
	return out, nil
}

func (q *queue) getAttributes(sqsInput) (any, error) {
	inFlightCount := 0
	for _, m := range q.messages {
		if m.visibleAt.After(time.Now()) {
			inFlightCount++
		}
	}
	return struct{ Attributes map[string]string }{map[string]string{
		"QueueArn":                              "arn:aws:sqs:" + Region + ":" + Account + ":" + q.name,
		"VisibilityTimeout":                     "30",
		"ApproximateNumberOfMessages":           strconv.Itoa(len(q.messages) - inFlightCount),
		"ApproximateNumberOfMessagesNotVisible": strconv.Itoa(inFlightCount),
	}}, nil
}

type messageJSON struct {
	MessageID                      string `json:"MessageId"`
	ReceiptHandle, Body, MD5OfBody string
	Attributes                     map[string]string
	MessageAttributes              json.RawMessage `json:",omitempty"`
}

func (q *queue) receiveMessages(in sqsInput) []messageJSON {
	var received []messageJSON
	for _, m := range q.messages {
		if len(received) < max(in.MaxNumberOfMessages, 1) && !m.visibleAt.After(time.Now()) {
			m.receiveCount++
			m.setVisibilityTimeout(in.VisibilityTimeout, 30)
			received = append(received, messageJSON{m.id, m.receiptHandle(), m.body, computeMD5(m.body), map[string]string{
				"ApproximateReceiveCount": strconv.Itoa(m.receiveCount),
				"SentTimestamp":           strconv.FormatInt(m.sentAt.UnixMilli(), 10),
			}, m.attributes})
		}
	}
	return received
}

// receiveMessage implements long polling with a loop, so that s.mu is unlocked while it waits.
func receiveMessage(s *Server, call *Call) (any, error) {
	var out struct {
		Messages []messageJSON `json:",omitempty"`
	}
	var wait time.Duration
	poll := withQueue(func(q *queue, in sqsInput) (any, error) {
		if in.MaxNumberOfMessages > 10 {
			return nil, newBadRequest("InvalidParameterValue", "MaxNumberOfMessages must be between 1 and 10.")
		}
		out.Messages, wait = q.receiveMessages(in), time.Duration(in.WaitTimeSeconds)*time.Second
		return nil, nil
	})
	for {
		if _, err := poll(s, call); err != nil || len(out.Messages) > 0 || time.Since(call.Time) >= wait {
			return out, err
		}
		select {
		case <-call.Request.Context().Done():
			return out, nil
		case <-time.After(10 * time.Millisecond):
		}
	}
}
