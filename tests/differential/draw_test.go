package differential

import (
	"fmt"
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// drawsPerScenario is how many workloads share one drained node, and therefore one cause.
const drawsPerScenario = 10

// The timings are scaled down from production, so that a scenario lasts under a minute.
const (
	shortNotice       = 40 * time.Second // of a hook and of maintenance, and what remains of most spot warnings
	spotNotice        = 2 * time.Minute
	voluntaryDuration = 25 * time.Second // how long a voluntary drain is observed
	surgeTimeout      = 12 * time.Second
	surgeOverlap      = time.Second
	slowStartup       = 16 * time.Second // longer than surgeTimeout and than the earliest last call
	lateNodeDelay     = 4 * time.Second
	ignoresSIGTERM    = 365 * 24 * time.Hour // a shutdown delay
)

type causeKind string

const (
	spotWarning   causeKind = "spot-warning"
	lifecycleHook causeKind = "lifecycle-hook"
	maintenance   causeKind = "maintenance"
	rebalance     causeKind = "rebalance"
	plannedDrain  causeKind = "planned-drain"
)

// cause is why a node is drained.
type cause struct {
	Kind causeKind
	// Notice is the time from AWS's announcement to the deadline, and Remaining the part of it that is left when the
	// event is delivered. Both are zero for a voluntary drain.
	Notice, Remaining time.Duration
	HasNodeClaim      bool // Karpenter manages the drained node
	ForceFlag         bool // a planned drain runs with --force
}

func (c cause) isVoluntary() bool { return c.Notice == 0 }

// workloadKind is a controller with its update strategy or pod management policy.
type workloadKind string

const (
	defaultDeployment   workloadKind = "Deployment"
	surgeOnlyDeployment workloadKind = "Deployment/maxUnavailable=0"
	noSurgeDeployment   workloadKind = "Deployment/maxSurge=0"
	recreateDeployment  workloadKind = "Deployment/Recreate"
	orderedStatefulSet  workloadKind = "StatefulSet/OrderedReady"
	parallelStatefulSet workloadKind = "StatefulSet/Parallel"
	bareReplicaSet      workloadKind = "ReplicaSet"
)

// pdbSpec has at most one field set. The zero value is no PodDisruptionBudget.
type pdbSpec struct{ MinAvailable, MaxUnavailable string }

type tolerationKind string

const (
	toleratesNothing tolerationKind = "none"
	toleratesCordon  tolerationKind = "cordon"
	toleratesAll     tolerationKind = "all"
)

// podAnnotation is "key=value", or empty.
type podAnnotation string

const (
	doNotDisrupt   podAnnotation = "karpenter.sh/do-not-disrupt=true"
	notSafeToEvict podAnnotation = "cluster-autoscaler.kubernetes.io/safe-to-evict=false"
	surgeOptOut    podAnnotation = "nodemedic.io/surge=false"
	lastCallOptOut podAnnotation = "nodemedic.io/last-call=false"
)

type spreadKind string

const (
	noSpread         spreadKind = "none"
	softZoneSpread   spreadKind = "zone/ScheduleAnyway"
	hardZoneSpread   spreadKind = "zone/DoNotSchedule"
	hostAntiAffinity spreadKind = "anti-affinity/hostname"
	zoneAntiAffinity spreadKind = "anti-affinity/zone"
)

// startupKind is how replacement pods start. The original pods always start normally.
type startupKind string

const (
	startsNormally   startupKind = "normal"
	restartsOnce     startupKind = "one-restart"
	initRestartsOnce startupKind = "one-init-restart"
	needsLock        startupKind = "exclusive-lock" // crash-loops until the original pod has exited
	crashLoops       startupKind = "crash-loop"
	neverReady       startupKind = "never-ready"
)

// capacityKind is where a replacement can run, other than on the drained node.
type capacityKind string

const (
	spareCapacity capacityKind = "spare" // one node in each of two zones
	lateCapacity  capacityKind = "late"  // one node in the drained node's zone, which joins after lateNodeDelay
	noCapacity    capacityKind = "none"
)

// draw is one workload with one cause.
type draw struct {
	Index                    int
	Cause                    cause
	Kind                     workloadKind
	Replicas, ReplicasOnNode int
	PDB                      pdbSpec
	HasService               bool
	Toleration               tolerationKind
	PrefersDrainedNode       bool // so that a replacement that tolerates the cordon is scheduled back onto it
	Annotation               podAnnotation
	Spread                   spreadKind
	Capacity                 capacityKind
	Startup                  startupKind

	GracePeriod, StartupDelay, ShutdownDelay time.Duration
}

func (d draw) appName() string { return fmt.Sprint("draw-", d.Index) }

// generateScenario returns the draws of one scenario. They depend only on seed and scenarioIndex.
func generateScenario(seed uint64, scenarioIndex int) []draw {
	random := rand.New(rand.NewPCG(seed, uint64(scenarioIndex)))
	cause := selectCause(scenarioIndex)
	cause.HasNodeClaim = (scenarioIndex+scenarioIndex/10)%2 == 0 // alternates independently of the kind and of ForceFlag
	draws := make([]draw, drawsPerScenario)
	for i := range draws {
		draws[i] = generateWorkload(random)
		draws[i].Index, draws[i].Cause = scenarioIndex*drawsPerScenario+i, cause
	}
	return draws
}

// selectCause cycles through the causes, so that even a short run covers every kind.
func selectCause(scenarioIndex int) cause {
	const kindCount = 5
	cycle := scenarioIndex / kindCount
	switch scenarioIndex % kindCount {
	case 0:
		if cycle%4 == 3 {
			// Only a warning with over half of its notice left can show an early override of a long grace period.
			return cause{Kind: spotWarning, Notice: spotNotice, Remaining: 2 * shortNotice}
		}
		return cause{Kind: spotWarning, Notice: spotNotice, Remaining: shortNotice}
	case 1:
		return cause{Kind: lifecycleHook, Notice: shortNotice, Remaining: shortNotice}
	case 2:
		return cause{Kind: maintenance, Notice: shortNotice, Remaining: shortNotice}
	case 3:
		return cause{Kind: rebalance}
	}
	return cause{Kind: plannedDrain, ForceFlag: cycle%2 == 1}
}

// generateWorkload gives a value more weight by listing it several times.
func generateWorkload(random *rand.Rand) draw {
	const second, day = time.Second, 24 * time.Hour
	d := draw{
		Kind: pickOne(random, defaultDeployment, defaultDeployment, defaultDeployment, defaultDeployment, surgeOnlyDeployment,
			noSurgeDeployment, recreateDeployment, orderedStatefulSet, parallelStatefulSet, bareReplicaSet),
		Replicas:      pickOne(random, 1, 1, 1, 2, 2, 3),
		HasService:    random.IntN(5) > 0,
		Toleration:    pickOne(random, toleratesNothing, toleratesNothing, toleratesNothing, toleratesNothing, toleratesNothing, toleratesNothing, toleratesCordon, toleratesAll),
		Annotation:    pickOne(random, "", "", "", "", "", "", "", "", doNotDisrupt, notSafeToEvict, surgeOptOut, lastCallOptOut),
		Spread:        pickOne(random, noSpread, noSpread, noSpread, noSpread, noSpread, softZoneSpread, hardZoneSpread, hostAntiAffinity, zoneAntiAffinity),
		Capacity:      pickOne(random, spareCapacity, spareCapacity, spareCapacity, spareCapacity, lateCapacity, lateCapacity, noCapacity),
		Startup:       pickOne(random, startsNormally, startsNormally, startsNormally, startsNormally, startsNormally, restartsOnce, initRestartsOnce, needsLock, crashLoops, neverReady),
		GracePeriod:   pickOne(random, 0, second, 5*second, 10*second, 30*second, 300*second, 1800*second, 7*day),
		StartupDelay:  pickOne(random, second, second, 3*second, 3*second, slowStartup),
		ShutdownDelay: pickOne(random, 0, 0, 0, 2*second, 2*second, ignoresSIGTERM),
	}
	d.PrefersDrainedNode = d.Toleration != toleratesNothing && random.IntN(2) == 0
	if d.Startup == needsLock {
		d.Replicas = 1
	}
	d.ReplicasOnNode = pickOne(random, d.Replicas, 1+random.IntN(d.Replicas))
	if d.Spread == hostAntiAffinity || d.Spread == zoneAntiAffinity {
		d.ReplicasOnNode = 1
	}
	if random.IntN(3) > 0 {
		d.PDB = pickOne(random,
			pdbSpec{MinAvailable: "1"}, pdbSpec{MinAvailable: "1"}, pdbSpec{MinAvailable: fmt.Sprint(d.Replicas - 1)},
			pdbSpec{MinAvailable: "50%"}, pdbSpec{MinAvailable: "100%"},
			pdbSpec{MaxUnavailable: "1"}, pdbSpec{MaxUnavailable: "50%"}, pdbSpec{MaxUnavailable: "0"})
	}
	return d
}

func pickOne[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

// parseIntOrPercent returns nil for an empty value.
func parseIntOrPercent(value string) *intstr.IntOrString {
	if value == "" {
		return nil
	}
	return new(intstr.Parse(value))
}
