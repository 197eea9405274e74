package settings

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Drainer contains the drainer's settings.
type Drainer struct {
	// LastCall gracefully deletes protected and blocked pods shortly before a forced drain's deadline.
	LastCall bool `env:"LAST_CALL" envDefault:"true"`
	// Surge starts the replacement of a Deployment's pod before the pod is evicted.
	Surge bool `env:"SURGE" envDefault:"true"`
	// SurgeTimeout is how long a released pod waits for its replacement to become ready.
	SurgeTimeout time.Duration `env:"SURGE_TIMEOUT" envDefault:"10m"`
	// SurgeOverlap is how long a released pod keeps serving after its replacement is ready.
	SurgeOverlap time.Duration `env:"SURGE_OVERLAP" envDefault:"30s"`
	// Timeout, if not nil, shortens the deadline of a lifecycle hook.
	Timeout *time.Duration `env:"DRAIN_TIMEOUT"`
	// LoadBalancerHold is the minimum time from a node's exclusion from load balancers to the end of its drain.
	LoadBalancerHold time.Duration `env:"LOAD_BALANCER_HOLD" envDefault:"0s"`
	// Groups are the Auto Scaling groups whose lifecycle hooks the drainer completes, and Hooks are the hooks' names.
	Groups []string `env:"AUTO_SCALING_GROUPS"`
	Hooks  []string `env:"LIFECYCLE_HOOKS" envDefault:"nodemedic"`
	// Maintenance selects the scheduled events that drain a node, and MaintenanceLead is how long before the event.
	Maintenance     MaintenanceMode `env:"MAINTENANCE" envDefault:"retirement"`
	MaintenanceLead time.Duration   `env:"MAINTENANCE_LEAD" envDefault:"1h"`
	// Rebalance selects the response to a rebalance recommendation.
	Rebalance RebalanceMode `env:"REBALANCE" envDefault:"ignore"`
}

// MaintenanceMode is a value of MAINTENANCE.
type MaintenanceMode string

// The values of MAINTENANCE.
const (
	DrainForRetirement MaintenanceMode = "retirement" // includes a scheduled stop
	DrainForAll        MaintenanceMode = "all"
)

// RebalanceMode is a value of REBALANCE.
type RebalanceMode string

// The values of REBALANCE.
const (
	RebalanceIgnore RebalanceMode = "ignore"
	RebalanceCordon RebalanceMode = "cordon"
	RebalanceDrain  RebalanceMode = "drain"
)

// normalizeAndValidate removes whitespace and empty items from the lists, and validates the settings.
func (d *Drainer) normalizeAndValidate() error {
	d.Groups, d.Hooks = trimItems(d.Groups), trimItems(d.Hooks)
	switch {
	case d.Timeout != nil && *d.Timeout <= 0:
		return fmt.Errorf("setting DRAIN_TIMEOUT: %s is not positive; leave it empty for the lifecycle hook's own limit", d.Timeout)
	case d.SurgeTimeout <= 0:
		return fmt.Errorf("setting SURGE_TIMEOUT: %s is not positive", d.SurgeTimeout)
	case d.SurgeOverlap < 0:
		return fmt.Errorf("setting SURGE_OVERLAP: %s is negative", d.SurgeOverlap)
	case d.LoadBalancerHold < 0:
		return fmt.Errorf("setting LOAD_BALANCER_HOLD: %s is negative", d.LoadBalancerHold)
	case d.MaintenanceLead <= 0:
		return fmt.Errorf("setting MAINTENANCE_LEAD: %s is not positive", d.MaintenanceLead)
	case d.Maintenance != DrainForRetirement && d.Maintenance != DrainForAll:
		return fmt.Errorf("setting MAINTENANCE: %.40q is not retirement or all", d.Maintenance)
	case d.Rebalance != RebalanceIgnore && d.Rebalance != RebalanceCordon && d.Rebalance != RebalanceDrain:
		return fmt.Errorf("setting REBALANCE: %.40q is not ignore, cordon or drain", d.Rebalance)
	}
	return nil
}

func trimItems(items []string) []string {
	for i, item := range items {
		items[i] = strings.TrimSpace(item)
	}
	return slices.DeleteFunc(items, func(item string) bool { return item == "" })
}
