// The drainer function gracefully moves the pods off a node before its instance is interrupted or terminated.
package main

import (
	"github.com/nodemedic/nodemedic/shared/job/lambda"
	"github.com/nodemedic/nodemedic/shared/job/registry"
)

func main() { lambda.Start(registry.Drainer()) }
