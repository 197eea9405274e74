package report

// The reasons about startup taints.
const (
	StartupTaintStuck      Reason = "StartupTaintStuck"
	DriverNotRegistered    Reason = "DriverNotRegistered"
	StartupTaintUndeclared Reason = "StartupTaintUndeclared"
	DriverWouldNotRun      Reason = "DriverWouldNotRun"
	CiliumNotReady         Reason = "CiliumNotReady"
	TooSoon                Reason = "TooSoon"
	StartupTaintDeclared   Reason = "StartupTaintDeclared"
	StartupTaintLifted     Reason = "StartupTaintLifted"
	AlreadyDeclared        Reason = "AlreadyDeclared"
	NotTainted             Reason = "NotTainted"
)

// TaintLifted is the change that removes a stuck startup taint from a Node.
const TaintLifted Action = "Node Taint Lifted"

var taintReasons = []Definition{
	{StartupTaintStuck, Medium, "A CSI driver is registered on the node, and has not removed its startup taint for 10 minutes.",
		"Run `nodemedic nodepool lift-taint`."},
	{DriverNotRegistered, Medium, "The node has had a startup taint for 10 minutes, and its driver has not registered.",
		"Get the driver's pod running on that node."},
	{CiliumNotReady, Medium, "The node has had Cilium's startup taint for 10 minutes. nodemedic never removes that taint.",
		"Get Cilium's agent running on that node, and its operator."},
	{StartupTaintUndeclared, Medium, "The pool's nodes start with a taint that it does not declare, so Karpenter launches duplicates.",
		"Run `nodemedic nodepool taint`, or add Cilium's taint by hand. Either replaces the pool's nodes."},
	{DriverWouldNotRun, Medium, "The pool must not declare the taint, because the driver would not run on its nodes.",
		"Correct the driver's DaemonSet first."},
	{TooSoon, Medium, "The driver has had less than 10 minutes to remove its own taint.",
		"Wait, and retry."},
	{StartupTaintDeclared, Info, "The pool now declares the startup taint.", ""},
	{StartupTaintLifted, Info, "The stuck taint was removed from the node.", ""},
	{AlreadyDeclared, Info, "The pool already declares the taint.", ""},
	{NotTainted, Info, "The node has no such startup taint.", ""},
}
