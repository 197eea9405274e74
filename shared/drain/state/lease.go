package state

// LeaseName names the drainer's Lease in its own namespace. The spec identifies the run that reconciles all stored
// drains, and an annotation contains the reservations for the disruption limit.
const LeaseName = "drainer"
