//go:build bench

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// profileServer starts a CPU profile of the API server if PROFILE is set. The returned function waits for the profile and saves it.
func (t *trial) profileServer(key resultKey) (save func()) {
	if options.ProfileDirectory == "" {
		return func() {}
	}
	requireNoError(t, os.MkdirAll(options.ProfileDirectory, 0o700))
	var profile []byte
	done := make(chan error)
	go func() {
		var err error
		request := t.env.Kube.RESTClient().Get().AbsPath("/debug/pprof/profile")
		profile, err = request.Param("seconds", fmt.Sprint(options.ProfileSeconds)).DoRaw(ctx)
		done <- err
	}()
	return func() {
		requireNoError(t, <-done)
		name := strings.ReplaceAll(fmt.Sprintf("%s-%s-%s.pprof", key.job, key.variant, key.contender), "/", "-")
		requireNoError(t, os.WriteFile(filepath.Join(options.ProfileDirectory, name), profile, 0o600))
	}
}
