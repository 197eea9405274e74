package drain

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/drain/eviction"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// podChange is a kind of change that a run makes to a pod.
type podChange int

const (
	podEvicted podChange = iota
	podLastCall
	podReleased
	podRestored
	// podReplaced and podUnmanaged qualify a pod that was evicted or got its last call.
	podReplaced
	podUnmanaged
)

// changeLog is what one run has changed on one node. Its add and mark methods are safe for concurrent use. The other
// methods and the fields may be used only between reconciles.
type changeLog struct {
	// initialCauses are the causes that the drain had when the run started it.
	initialCauses []state.Cause
	// hasFinishedRecord is true if this run marked the stored drain as finished.
	hasFinishedRecord bool
	// lastProgress is the last progress message, which is not repeated.
	lastProgress string

	mutex        sync.Mutex
	pods         map[podChange][]string
	replacedPods sets.Set[types.UID]
	workloads    []report.Object
	notes        []string
	overrides    []string
	// hasAttemptedRelease is true even if the patch returned an error, since it may have been applied.
	hasAttemptedRelease bool
	isNodeChanged       bool
	dirty               bool
}

func (c *changeLog) addPod(change podChange, p *corev1.Pod) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.appendPod(change, p)
}

func (c *changeLog) appendPod(change podChange, p *corev1.Pod) {
	if c.pods == nil {
		c.pods = map[podChange][]string{}
	}
	c.pods[change], c.dirty = append(c.pods[change], kube.NamespacedName(p)), true
}

func (c *changeLog) addRemoval(removal eviction.Removal) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if removal.IsLastCall {
		c.appendPod(podLastCall, removal.Pod)
	} else {
		c.appendPod(podEvicted, removal.Pod)
	}
	if c.replacedPods.Has(removal.Pod.UID) {
		c.appendPod(podReplaced, removal.Pod)
	}
	if pod.IsUnmanaged(removal.Pod) {
		c.appendPod(podUnmanaged, removal.Pod)
	}
	if removal.Overridden != "" {
		c.overrides = append(c.overrides, "pod "+kube.NamespacedName(removal.Pod)+": "+removal.Overridden)
	}
	c.workloads = append(c.workloads, pod.ListWorkloads(removal.Pod)...)
}

// markReplaced notes which of decisions are for pods whose replacements are ready, in case they are removed.
func (c *changeLog) markReplaced(decisions predict.Decisions) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.replacedPods == nil {
		c.replacedPods = sets.New[types.UID]()
	}
	for _, decision := range decisions {
		if decision.IsReplaced {
			c.replacedPods.Insert(decision.Pod.UID)
		}
	}
}

func (c *changeLog) addNote(note string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.notes = append(c.notes, note)
}

func (c *changeLog) markNodeChanged() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.isNodeChanged, c.dirty = true, true
}

func (c *changeLog) markReleaseAttempted() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.hasAttemptedRelease = true
}

// consumeDirty reports whether anything has changed since its previous call.
func (c *changeLog) consumeDirty() bool {
	dirty := c.dirty
	c.dirty = false
	return dirty
}

func (c *changeLog) hasChanges() bool { return c.isNodeChanged || len(c.pods) > 0 }

func (c *changeLog) listEvidence() (lines []string) {
	for _, cause := range c.initialCauses {
		lines = append(lines, trigger.GetTraits(cause).Description)
	}
	return append(lines, c.notes...)
}

func (c *changeLog) listPods() report.Pods {
	sortNames := func(change podChange) []string { return slices.Sorted(slices.Values(c.pods[change])) }
	return report.Pods{Evicted: sortNames(podEvicted), LastCall: sortNames(podLastCall), Replaced: sortNames(podReplaced), Ownerless: sortNames(podUnmanaged)}
}

// getReason returns the reason of the newest cause, which is the requested one if there is one.
func (c *changeLog) getReason() report.Reason {
	if len(c.initialCauses) == 0 {
		return report.DrainAdvanced
	}
	return trigger.GetTraits(c.initialCauses[len(c.initialCauses)-1]).Reason
}
