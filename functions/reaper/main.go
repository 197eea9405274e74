// The reaper function deletes the Nodes, NodeClaims and pods of terminated EC2 instances.
package main

import (
	"github.com/nodemedic/nodemedic/shared/job/lambda"
	"github.com/nodemedic/nodemedic/shared/job/registry"
)

func main() { lambda.Start(registry.Reaper()) }
