package event_test

import (
	"testing"

	"github.com/nodemedic/nodemedic/shared/job/event"
)

// The bodies are literal dead letters of version 0.1.0, which can remain in the queue after an upgrade. Do not edit them.
func TestDeadLettersOfVersion010AreDecoded(t *testing.T) {
	for name, test := range map[string]struct {
		body     string
		expected event.Payload
	}{
		"Lambda on-failure record": {
			`{"version":"1.0","timestamp":"2027-01-02T09:03:10.000Z","requestContext":{"requestId":"e4b46cbf-b738-4d0a-8880-a18cdf61200e","functionArn":"arn:aws:lambda:us-west-2:111122223333:function:nodemedic-demo-reaper:$LATEST","condition":"RetriesExhausted","approximateInvokeCount":3},"requestPayload":{"version":"0","id":"7bf73129-1428-4cd3-a780-95db273d1601","detail-type":"EC2 Instance State-change Notification","source":"aws.ec2","account":"111122223333","time":"2027-01-02T09:00:00Z","region":"us-west-2","resources":["arn:aws:ec2:us-west-2:111122223333:instance/i-0123456789abcdef0"],"detail":{"instance-id":"i-0123456789abcdef0","state":"terminated"}},"responseContext":{"statusCode":200,"executedVersion":"$LATEST","functionError":"Unhandled"},"responsePayload":{"errorMessage":"i-0123456789abcdef0: describe instances: RequestLimitExceeded"}}`,
			terminatedPayload,
		},
		"SQS redrive": {
			`{"version":"0","id":"7bf73129-1428-4cd3-a780-95db273d1601","detail-type":"EC2 Instance State-change Notification","source":"aws.ec2","account":"111122223333","time":"2027-01-02T09:00:00Z","region":"us-west-2","resources":["arn:aws:ec2:us-west-2:111122223333:instance/i-0123456789abcdef0"],"detail":{"instance-id":"i-0123456789abcdef0","state":"terminated"}}`,
			terminatedPayload,
		},
		"undelivered outcome event": {
			`{"version":"0","id":"7bf73129-1428-4cd3-a780-95db273d1607","detail-type":"Node Reaped","source":"nodemedic","account":"111122223333","time":"2027-01-02T09:00:00Z","region":"us-west-2","resources":[],"detail":{"cluster":"demo","outcome":"changed","action":"Node Reaped","object":{"apiVersion":"v1","kind":"Node","name":"ip-10-0-1-23.us-west-2.compute.internal","uid":"5f0c1f0e-8f55-4f0b-9d53-3c1f6f0f7a11"},"instanceId":"i-0123456789abcdef0","reason":"InstanceTerminated","message":"instance i-0123456789abcdef0 is terminated","evidence":["EC2 says that i-0123456789abcdef0 is terminated","its Node is not Ready and was last heard 62s ago","no live instance of this cluster has the Node's name"],"nodeClass":{"name":"default","terminating":true}}}`,
			event.NodeReaped{Cluster: "demo", Class: "default", ClassTerminating: true},
		},
		"undelivered parameter change": {
			`{"version":"0","id":"7bf73129-1428-4cd3-a780-95db273d1605","detail-type":"Parameter Store Change","source":"aws.ssm","account":"111122223333","time":"2027-01-02T09:00:00Z","region":"us-west-2","resources":["arn:aws:ssm:us-west-2:111122223333:parameter/nodemedic/ami/al2023-x86_64"],"detail":{"name":"/nodemedic/ami/al2023-x86_64","type":"String","operation":"Update"}}`,
			event.ParameterChange{Name: "/nodemedic/ami/al2023-x86_64"},
		},
		"undelivered AMI change": {
			`{"version":"0","id":"7bf73129-1428-4cd3-a780-95db273d1606","detail-type":"EC2 AMI State Change","source":"aws.ec2","account":"111122223333","time":"2027-01-02T09:00:00Z","region":"us-west-2","resources":["arn:aws:ec2:us-west-2::image/ami-0123456789abcdef0"],"detail":{"RequestId":"01234567-0123-0123-0123-012345678901","ImageId":"ami-0123456789abcdef0","State":"available","ErrorMessage":""}}`,
			event.ImageChange{ImageID: "ami-0123456789abcdef0"},
		},
	} {
		decodedEvent, err := event.DecodeEvent([]byte(test.body))
		if err != nil || decodedEvent.Payload != test.expected || decodedEvent.Account != "111122223333" || decodedEvent.Region != "us-west-2" {
			t.Errorf("%s: got %+v in %+v, %v; expected %+v", name, decodedEvent.Payload, decodedEvent.Envelope, err, test.expected)
		}
	}
}
