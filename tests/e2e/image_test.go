//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing/fstest"
)

// imageName is also the sandbox_image in testdata/containerd.toml.
const imageName = "nodemedic.invalid/server:e2e"

// buildImage compiles ./server once, and returns the path of an image archive in the format of `docker save`.
var buildImage = sync.OnceValues(func() (string, error) {
	binaryPath, archivePath := filepath.Join(env.Dir, "server"), filepath.Join(env.Dir, "image.tar")
	build := exec.Command("go", "build", "-tags=e2e", "-ldflags=-s -w", "-o", binaryPath, "./server")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build ./server: %w\n%s", err, output)
	}
	binary, err := os.ReadFile(binaryPath)
	if err != nil {
		return "", err
	}
	layer, err := createTar(fstest.MapFS{"server": {Data: binary, Mode: 0o755}})
	if err != nil {
		return "", err
	}
	archive, err := createTar(fstest.MapFS{
		"layer.tar":     {Data: layer},
		"manifest.json": {Data: fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, imageName)},
		"config.json": {Data: fmt.Appendf(nil,
			`{"os":"linux","architecture":%q,"config":{"Entrypoint":["/server"]},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`,
			runtime.GOARCH, sha256.Sum256(layer))},
	})
	if err != nil {
		return "", err
	}
	return archivePath, os.WriteFile(archivePath, archive, 0o600)
})

func createTar(files fstest.MapFS) ([]byte, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	if err := writer.AddFS(files); err != nil {
		return nil, err
	}
	err := writer.Close()
	return archive.Bytes(), err
}
