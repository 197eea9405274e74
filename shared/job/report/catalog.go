package report

import (
	"cmp"
	"slices"
	"sync"
)

// Reason is a CamelCase identifier for the cause of an entry's outcome. Programs match on it, so its value must not change.
// Each is declared and defined in a reasons_*.go file, and a test compares docs/reasons.md with them.
type Reason string

// Severity is the urgency of a reason in a finding or a failure.
type Severity int

// The severities, highest first.
const (
	Critical Severity = iota // workloads are unavailable, or a node will not be replaced
	High                     // an operation is stuck, and may block workloads
	Medium                   // needs an operator's attention, but blocks nothing
	Low                      // causes only cost or leftover objects
	Info                     // reports a change, or why none was made
)

func (s Severity) String() string { return [...]string{"critical", "high", "medium", "low", "info"}[s] }

// Definition is the catalog entry of a reason. Meaning and Fix are complete sentences in Markdown.
type Definition struct {
	Reason   Reason
	Severity Severity
	Meaning  string
	Fix      string // empty if no action is needed
}

// Section contains the reasons of one component.
type Section struct {
	Title       string
	Definitions []Definition
}

// Catalog returns every reason.
func Catalog() []Section {
	return []Section{
		{"Any run", runReasons},
		{"Doctor", doctorReasons},
		{"Nodes and instances", nodeReasons},
		{"Drains", drainReasons},
		{"Fencing", fenceReasons},
		{"EC2NodeClasses", classReasons},
		{"Startup taints", taintReasons},
		{"The command", commandReasons},
		{"Status and history", statusReasons},
	}
}

// getRankedDefinitions returns all definitions, highest severity first. Those of equal severity keep their catalog order,
// except that Info reasons are sorted alphabetically.
var getRankedDefinitions = sync.OnceValue(func() []Definition {
	var definitions []Definition
	for _, section := range Catalog() {
		definitions = append(definitions, section.Definitions...)
	}
	slices.SortStableFunc(definitions, func(a, b Definition) int {
		if a.Severity == Info && b.Severity == Info {
			return cmp.Compare(a.Reason, b.Reason)
		}
		return cmp.Compare(a.Severity, b.Severity)
	})
	return definitions
})

func (r Reason) getRank() int {
	return slices.IndexFunc(getRankedDefinitions(), func(d Definition) bool { return d.Reason == r })
}

// Definition returns the catalog entry of r. An unknown reason, such as one from a later version, has only the severity
// Critical.
func (r Reason) Definition() Definition {
	if rank := r.getRank(); rank >= 0 {
		return getRankedDefinitions()[rank]
	}
	return Definition{Reason: r, Severity: Critical}
}

// CompareReasons orders reasons by descending severity.
func CompareReasons(a, b Reason) int {
	if a == b {
		return 0
	}
	return cmp.Or(cmp.Compare(a.getRank(), b.getRank()), cmp.Compare(a, b))
}
