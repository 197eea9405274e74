// The fencer function terminates hung EC2 instances. No other function's role has ec2:TerminateInstances.
package main

import (
	"github.com/nodemedic/nodemedic/shared/job/lambda"
	"github.com/nodemedic/nodemedic/shared/job/registry"
)

func main() { lambda.Start(registry.Fencer()) }
