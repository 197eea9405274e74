// Package version reports the version of this build.
package version

import (
	"runtime/debug"
	"strings"
)

// Version is set by the Makefile at link time. Read it with String.
var Version string

// String returns Version. If that is empty, as after `go install`, it returns the module version: 0.2.0 for the tag v0.2.0.
func String() string {
	if Version != "" {
		return Version
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" && build.Main.Version != "(devel)" {
		return strings.TrimPrefix(build.Main.Version, "v")
	}
	return "dev"
}
