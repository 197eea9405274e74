package instance

import "time"

// Status is the result of an instance's EC2 status checks, and its scheduled events.
type Status struct {
	ID    ID
	State State
	// System is the check of the host, and Instance the check of the operating system.
	System, Instance Check
	// Events are the scheduled events that are neither completed nor cancelled.
	Events []ScheduledEvent
}

// Check is the result of one status check.
type Check struct {
	Status        string    // ok, impaired, initializing, insufficient-data or not-applicable
	ImpairedSince time.Time // zero unless EC2 reports a failure time
}

// IsImpaired reports whether the check is failing.
func (c Check) IsImpaired() bool { return c.Status == "impaired" }

// ScheduledEvent is maintenance that EC2 has scheduled for an instance.
type ScheduledEvent struct {
	ID        string
	Code      string // such as instance-retirement or system-reboot
	NotBefore time.Time
}

// IsRetirementOrStop reports whether the event is one after which the instance does not restart automatically.
func (e ScheduledEvent) IsRetirementOrStop() bool {
	return e.Code == "instance-retirement" || e.Code == "instance-stop"
}
