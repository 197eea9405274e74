//go:build bench

package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// usage is the total CPU time and the largest peak RSS of a contender's processes.
type usage struct {
	cpu       time.Duration
	megabytes float64
}

// readUsage skips processes that are not running.
func readUsage(pids ...int) (u usage) {
	for _, pid := range pids {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, peak, _ := strings.Cut(string(status), "VmHWM:")
		var kilobytes float64
		_, _ = fmt.Sscan(peak, &kilobytes)
		u.megabytes = max(u.megabytes, kilobytes/1024)
		u.cpu += testbed.CPUTime(pid)
	}
	return u
}
