package cli

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

func newOperatorCommand(b *testing.B, args ...string) *exec.Cmd {
	cmd := exec.Command(testbed.BuildBinary(b, "nodemedic"), args...)
	cmd.Env = testEnv.BuildEnv(testbed.Operator)
	return cmd
}

// BenchmarkStatusOfTwelveClusters compares twelve clusters with one, when each AWS call takes 100 ms.
func BenchmarkStatusOfTwelveClusters(b *testing.B) {
	measureSeconds := func(clusters int) float64 {
		testEnv.Reset(b)
		createStaticFleet(clusters)
		testEnv.AWS.SetLatency(100 * time.Millisecond)
		cmd, start := newOperatorCommand(b, "status", "--all-clusters"), time.Now()
		if err := cmd.Run(); err != nil {
			b.Fatal(err)
		}
		return time.Since(start).Seconds()
	}
	var one, twelve float64
	for b.Loop() {
		one, twelve = one+measureSeconds(1), twelve+measureSeconds(12)
	}
	b.ReportMetric(twelve/one, "times-one-cluster")
}

// BenchmarkMemoryOfALongHistory compares the peak memory for 100,000 entries with that for 10,000. It needs Linux.
func BenchmarkMemoryOfALongHistory(b *testing.B) {
	measurePeakMemory := func(entries int) (kilobytes float64) {
		testEnv.Reset(b)
		createStaticDeployment(testEnv.AWS, "demo").logChanges(entries)
		cmd := newOperatorCommand(b, "history", "--follow", "-o", "json") // --follow keeps the process running, so that VmHWM can be read
		output, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			b.Fatal(err)
		}
		defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
		lines := bufio.NewScanner(output)
		for range entries {
			lines.Scan()
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		_, peakField, _ := strings.Cut(string(status), "VmHWM:")
		if _, err := fmt.Sscan(peakField, &kilobytes); err != nil {
			b.Fatal(err)
		}
		return kilobytes
	}
	var short, long float64
	for b.Loop() {
		short, long = measurePeakMemory(10_000), measurePeakMemory(100_000)
	}
	b.ReportMetric(long/short, "times-10000-entries")
	b.ReportMetric(long/1024, "MiB")
}
