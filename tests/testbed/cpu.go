package testbed

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// CPUTime returns the CPU time of process pid. It returns zero if the process is not running, or on any system but Linux.
func CPUTime(pid int) time.Duration {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	var user, system time.Duration
	if fields := strings.Fields(string(stat)); len(fields) > 14 {
		_, _ = fmt.Sscan(fields[13]+" "+fields[14], &user, &system)
	}
	return (user + system) * 10 * time.Millisecond // /proc reports clock ticks of 10 ms
}
