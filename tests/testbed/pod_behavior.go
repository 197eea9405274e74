package testbed

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Annotations that tell the simulated kubelet how a pod's process behaves.
const (
	startupDelayAnnotation  = "testbed/startup-delay"
	startupFaultAnnotation  = "testbed/startup-fault"
	shutdownDelayAnnotation = "testbed/shutdown-delay"
)

// startupFault is a way in which a pod's startup fails. The zero value is a normal startup.
type startupFault string

const (
	faultRestart       startupFault = "restart"
	faultInitRestart   startupFault = "init-restart"
	faultCrashLoop     startupFault = "crash-loop"
	faultNeverReady    startupFault = "never-ready"
	faultExclusiveLock startupFault = "exclusive-lock"
)

// WithStartupDelay makes the pod become ready delay after its kubelet first sees it.
func WithStartupDelay(delay time.Duration) PodOption {
	return WithPodAnnotation(startupDelayAnnotation, delay.String())
}

// WithShutdownDelay makes the pod's process exit delay after SIGTERM, or when the deletion's grace period ends if that is earlier.
func WithShutdownDelay(delay time.Duration) PodOption {
	return WithPodAnnotation(shutdownDelayAnnotation, delay.String())
}

// WithOneRestart makes the container fail once. The pod is Running and unready with restartCount 1 until its startup delay has elapsed.
func WithOneRestart() PodOption { return withStartupFault(faultRestart) }

// WithOneInitRestart makes an init container fail once. The pod is Pending until its startup delay has elapsed.
// Only the status lists the init container, so the option also works in OverrideStartup.
func WithOneInitRestart() PodOption { return withStartupFault(faultInitRestart) }

// WithCrashLoop makes the container fail on every start. The pod is Running and unready, in CrashLoopBackOff,
// and its restartCount increases from 1 at the kubelet's backoff intervals.
func WithCrashLoop() PodOption { return withStartupFault(faultCrashLoop) }

// WithFailingReadinessProbe makes the pod run without ever becoming ready.
func WithFailingReadinessProbe() PodOption { return withStartupFault(faultNeverReady) }

// WithExclusiveLock makes the pod crash-loop while another pod with the same app label has a running container.
func WithExclusiveLock() PodOption { return withStartupFault(faultExclusiveLock) }

func withStartupFault(fault startupFault) PodOption {
	return WithPodAnnotation(startupFaultAnnotation, string(fault))
}

// OverrideStartup applies startup options, until the next Reset, to every pod with the label app=appName that has not
// finished starting. After CreateWorkloads it therefore affects only replacement pods. A later call replaces the options,
// so a call with none lets failing pods recover.
func (env *Environment) OverrideStartup(appName string, options ...PodOption) {
	overrides := applyEdits(&corev1.Pod{Annotations: map[string]string{}}, options)
	env.startupOverrides.Store(appName, overrides.Annotations)
}

// podBehavior is the parsed form of the annotations.
type podBehavior struct {
	startupDelay, shutdownDelay time.Duration
	fault                       startupFault
}

func (env *Environment) getPodBehavior(pod *corev1.Pod) podBehavior {
	stored, _ := env.startupOverrides.Load(pod.Labels["app"])
	overrides, _ := stored.(map[string]string)
	getValue := func(key string) string { return cmp.Or(overrides[key], pod.Annotations[key]) }
	// An absent annotation fails to parse, which yields a delay of zero.
	startupDelay, _ := time.ParseDuration(getValue(startupDelayAnnotation))
	shutdownDelay, _ := time.ParseDuration(pod.Annotations[shutdownDelayAnnotation])
	return podBehavior{startupDelay, shutdownDelay, startupFault(getValue(startupFaultAnnotation))}
}
