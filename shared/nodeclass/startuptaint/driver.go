// Package startuptaint determines which NodePools must declare a driver's startup taint (declaration.go), and on which nodes
// one is stuck (removal.go). It makes no writes; subpackage repair applies the changes.
package startuptaint

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// driver is the short name of a CSI driver.
type driver string

var drivers = []driver{"ebs", "efs", "fsx", "s3"}

func parseDriver(name string) (driver, error) {
	if d := driver(strings.ToLower(strings.TrimSpace(name))); slices.Contains(drivers, d) {
		return d, nil
	}
	return "", fmt.Errorf("unknown driver %.40q: expected ebs, efs, fsx or s3", name)
}

func (d driver) csiName() string       { return string(d) + ".csi.aws.com" }
func (d driver) taintKey() string      { return d.csiName() + "/agent-not-ready" }
func (d driver) daemonSetName() string { return string(d) + "-csi-node" }

// optInLabel returns the NodePool label that, if "true", enables the scheduled declaration of the taint.
func (d driver) optInLabel() string { return "nodemedic.io/" + string(d) + "-startup-taint" }

// addedAnnotation returns the NodePool annotation whose presence records that nodemedic has declared the taint before.
func (d driver) addedAnnotation() string { return d.optInLabel() + "-added" }

func (d driver) ownsTaint(taint corev1.Taint) bool { return taint.Key == d.taintKey() }

func isStartupTaint(taint corev1.Taint) bool {
	return slices.ContainsFunc(drivers, func(d driver) bool { return d.ownsTaint(taint) })
}
