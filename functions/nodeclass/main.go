// The nodeclass function updates EC2NodeClasses in place, repairs stuck ones, and manages CSI startup taints.
package main

import (
	"github.com/nodemedic/nodemedic/shared/job/lambda"
	"github.com/nodemedic/nodemedic/shared/job/registry"
)

func main() { lambda.Start(registry.NodeClass()) }
