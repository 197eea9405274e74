// Package registry maps each function to its handlers, for the Lambda main packages, the CLI and the tests.
//
// Each job has a constructor instead of a variable, so that the linker includes only the job that a binary runs.
package registry

import (
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

// AllJobs returns every function's job.
func AllJobs() map[event.Function]job.Job {
	jobs := map[event.Function]job.Job{}
	for _, j := range []job.Job{Reaper(), Drainer(), NodeClass(), Doctor(), Fencer()} {
		jobs[j.Name] = j
	}
	return jobs
}
