//go:build bench

package main

import (
	"cmp"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// printEnvironment prints the hardware, the versions and the options of this run.
func printEnvironment(t testbed.TB) {
	readField := func(file, name string) string {
		found := regexp.MustCompile(`(?m)^` + name + `\s*: *(.*)$`).FindSubmatch(readFile(t, file))
		if found == nil {
			return "unknown"
		}
		return string(found[1])
	}
	output := func(program string, args ...string) string {
		text, _ := exec.Command(program, args...).Output()
		return cmp.Or(strings.TrimSpace(string(text)), "unknown")
	}
	concurrency, batchSize := readQueueLimits(t)
	etcd, _, _ := strings.Cut(output(testbed.KubernetesBinary("etcd"), "--version"), "\n")
	rows := [][]string{
		{"Machine", fmt.Sprintf("%d cores, %s, %s of memory, %s/%s", runtime.NumCPU(),
			readField("/proc/cpuinfo", "model name"), readField("/proc/meminfo", "MemTotal"), runtime.GOOS, runtime.GOARCH)},
		{"Load average before the run", strings.Fields(string(readFile(t, "/proc/loadavg")))[0]},
		{"Control plane", output(testbed.KubernetesBinary("kube-apiserver"), "--version") + " and " + strings.Replace(etcd, " Version:", "", 1) + ", on the same cores"},
		{"nodemedic", fmt.Sprintf("%s, %s; terminations in batches of %d to %d execution environments",
			output("git", "describe", "--tags", "--always", "--dirty"), runtime.Version(), batchSize, concurrency)},
	}
	if options.Karpenter != "" {
		rows = append(rows, []string{"karpenter", describeVersion(t, options.Karpenter, options.KarpenterVersion) + ", on its defaults"})
	}
	if options.Handler != "" {
		rows = append(rows, []string{"nth", describeVersion(t, options.Handler, options.HandlerVersion) + "; tuned with `" + strings.Join(getHandlerTuningFlags(t), " ") + "`"})
	}
	rows = append(rows, []string{"The `distant` variant", roundTripLatency.String() + " more on each of a contender's AWS and Kubernetes calls; EC2's rate limit on"})
	if options.Scale != 1 {
		rows = append(rows, []string{"Scale", fmt.Sprintf("**%g of the stated sizes**", options.Scale)})
	}
	printTable([]string{"Setting", "Value"}, rows)
}

func describeVersion(t testbed.TB, binary, given string) string {
	info, err := buildinfo.ReadFile(binary)
	requireNoError(t, err)
	return fmt.Sprintf("%s %s (SHA-256 %.6x)", info.Main.Path, cmp.Or(given, info.Main.Version), sha256.Sum256(readFile(t, binary)))
}

func (g group) printResults(r results) {
	var resultRows, requestRows, targetRows [][]string
	for _, j := range g.jobs {
		for _, variant := range j.listVariants() {
			for _, name := range listNames(slices.Concat(j.contenders, j.slowContenders)) {
				if key := (resultKey{j.name, variant, name}); len(r[key]) > 0 {
					resultRows = append(resultRows, r.formatRow(key))
					if options.Audit {
						requestRows = append(requestRows, []string{key.job, variant, name, formatRequestCounts(r[key][0].requests)})
					}
				}
			}
			for _, t := range g.targets {
				if row := t.evaluateRow(r, variant); t.job == j.name && row != nil {
					targetRows = append(targetRows, row)
				}
			}
		}
	}
	if len(resultRows) == 0 {
		return
	}
	fmt.Printf("## %s\n\n%s\n\n", g.title, g.description)
	printTable([]string{
		"Job", "Variant", "Contender", "Median", "Range", "Runs", "÷ baseline", "nodemedic ÷ this",
		"EC2 calls", "minimum EC2 tokens", "Kubernetes requests", "Peak memory", "CPU", "API server's and etcd's CPU", "Notes",
	}, resultRows)
	printTable([]string{"Job", "Variant", "Contender", "Requests in the first run"}, requestRows)
	printTable([]string{"Job", "Variant", "Contender", "Target", "Measured", "Met"}, targetRows)
}

func (r results) formatRow(key resultKey) []string {
	times, median := r.getSortedValues(key, duration), r.getMedian(key, duration)
	ratioTo := func(contender string) float64 {
		return valueIfKnown(contender != key.contender, median/r.getMedian(resultKey{key.job, key.variant, contender}, duration))
	}
	medianText, rangeText := formatSeconds(median), ""
	if r.isUnfinished(key) {
		medianText = "unfinished after " + medianText
	}
	if len(times) > 1 {
		rangeText = formatSeconds(times[0]) + " to " + formatSeconds(times[len(times)-1])
	}
	row := []string{
		key.job, key.variant, key.contender, medianText, rangeText, strconv.Itoa(len(times)),
		formatIfKnown(ratioTo(baseline.name), formatRatio), formatIfKnown(valueIfKnown(key.contender != baseline.name, 1/ratioTo(lambda.name)), formatRatio),
	}
	for _, m := range []metric{ec2Calls, minEC2Tokens, requests, memory, cpu, serverCPU} {
		row = append(row, formatIfKnown(r.getMedian(key, m), m.format))
	}
	var notes []string
	for _, s := range r[key] {
		notes = append(notes, s.notes...)
	}
	slices.Sort(notes)
	return append(row, strings.Join(slices.Compact(notes), "; "))
}

func formatRequestCounts(all testbed.Requests) string {
	counts := map[string]int{}
	for _, request := range all {
		counts[request.Verb+" "+cmp.Or(request.Path(), "other")]++
	}
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s %d", kind, counts[kind]))
	}
	return strings.Join(parts, ", ")
}

// printTable prints a Markdown table without its empty columns. It prints nothing if rows is empty.
func printTable(headers []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	escaper := strings.NewReplacer("|", `\|`, "\n", " ")
	for _, row := range slices.Concat([][]string{headers, slices.Repeat([]string{"---"}, len(headers))}, rows) {
		for i, text := range row {
			if slices.ContainsFunc(rows, func(other []string) bool { return other[i] != "" }) {
				fmt.Print("| ", escaper.Replace(text), " ")
			}
		}
		fmt.Println("|")
	}
	fmt.Println()
}
