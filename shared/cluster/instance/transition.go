package instance

import (
	"regexp"
	"time"
)

// transitionTimeRegexp matches the time in a reason such as "User initiated (2026-01-10 08:30:00 GMT)". EC2 reports no
// other timestamp for a state.
var transitionTimeRegexp = regexp.MustCompile(`\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)`)

// StateTransitionTime returns the time at which the instance began to stop or terminate, or the zero time if
// StateTransitionReason has none.
func (i Instance) StateTransitionTime() time.Time {
	match := transitionTimeRegexp.FindStringSubmatch(i.StateTransitionReason)
	if match == nil {
		return time.Time{}
	}
	transitionTime, _ := time.Parse(time.DateTime, match[1])
	return transitionTime
}
