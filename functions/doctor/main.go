// The doctor function reports stuck objects in the cluster and publishes an event for each finding. It repairs nothing.
package main

import (
	"github.com/nodemedic/nodemedic/shared/job/lambda"
	"github.com/nodemedic/nodemedic/shared/job/registry"
)

func main() { lambda.Start(registry.Doctor()) }
