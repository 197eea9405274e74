package mutate

const simulationTest = "tests/proof TestSimulatedFleetsPreserveInvariants"

// invariants each violate one invariant, to show that the simulation's oracle detects it.
var invariants = []mutation{
	{"simulated: a live Node is reaped", "cluster/health/observe.go", `Successor{ConfirmedAbsent: successor == "", Instance: successor}`,
		"Successor{ConfirmedAbsent: true}", simulationTest},
	{"simulated: a foreign finalizer is removed", "client/kube/guard.go", "remaining := FinalizersExcept(object, names...)", "remaining := []string{}", simulationTest},
	{"simulated: an expired cordon is kept", "reap/reap.go", "r.uncordonExpired(ctx, result.Snapshot)", "", simulationTest},
	{"simulated: an orphaned Node is kept", "cluster/health/verdict.go", `if failedGuard == "" {` + "\n\t\treturn", "if false {\nreturn", simulationTest},
	{"simulated: a node is fenced during an outage", "cluster/limit/limit.go", "unresponsiveCount > 1 && unresponsiveCount*5 > nodeCount", "false", simulationTest},
}
