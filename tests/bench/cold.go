//go:build bench

package main

import (
	"os"
	"path/filepath"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

func newColdStartGroup() group {
	return group{
		title: "Cold process to first node reaped",
		description: "The timer starts before the process does, so it includes the emulator's launch. The baseline is warm. " +
			"The binary is the arm64 reaper from `make build`.",
		jobs: []job{{name: "cold/reap", fleetSize: 50, runCount: 5, contenders: []contender{baseline, lambda, cli}, setUp: func(t *trial) task {
			w := setUpSingleTermination(t)
			w.isColdStart = true
			return w
		}}},
		targets: []target{
			{job: "cold/reap", metric: duration, limit: 0.1},
			{job: "cold/reap", metric: memory, limit: 64},
			{job: "cold/reap", metric: metric{"binary", formatMegabytes, getBinarySize}, limit: 24},
		},
	}
}

func getBinarySize(sample) float64 {
	info, err := os.Stat(filepath.Join(testbed.RepositoryRoot(), "dist", "reaper", "bootstrap"))
	if err != nil {
		return unknown
	}
	return float64(info.Size()) / (1 << 20)
}
