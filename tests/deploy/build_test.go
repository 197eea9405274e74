//go:build deploy

package deploy

import (
	"archive/zip"
	"bytes"
	"debug/elf"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// SAM's makefile builder copies the source without .git, and runs the original Makefile's build-<logical id> in the copy.
// Identical bytes also show that the build is independent of path and time.
func TestSAMBuildMatchesPackagedBinaries(t *testing.T) {
	t.Parallel()
	copyDirectory := t.TempDir()
	for _, directory := range []string{"functions", "shared", "infra/kubernetes"} {
		requireNoError(t, os.CopyFS(filepath.Join(copyDirectory, directory), os.DirFS(resolveCheckoutPath(directory))))
	}
	for _, file := range []string{"go.mod", "go.sum", "infra/build.mk"} {
		requireNoError(t, os.WriteFile(filepath.Join(copyDirectory, file), readFile(t, resolveCheckoutPath(file)), 0o644))
	}
	for _, name := range functions {
		artifacts := t.TempDir()
		build := exec.Command("make", "--makefile", resolveCheckoutPath("Makefile"), "build-"+toCamelCase(name))
		build.Dir, build.Env = copyDirectory, append(os.Environ(), "ARTIFACTS_DIR="+artifacts)
		runCommand(t, build)
		built := readFile(t, filepath.Join(artifacts, "bootstrap"))

		if !bytes.Equal(built, extractBootstrap(t, resolveCheckoutPath("dist", name+".zip"))) {
			t.Errorf("dist/%s.zip differs from the binary that SAM builds", name)
		}
		binary, err := elf.NewFile(bytes.NewReader(built))
		requireNoError(t, err)
		if binary.Machine != elf.EM_AARCH64 || binary.Section(".interp") != nil {
			t.Errorf("the %s is not a static arm64 binary", name)
		}
	}
}

// extractBootstrap returns the only file in the zip at path.
func extractBootstrap(t *testing.T, path string) []byte {
	archive, err := zip.OpenReader(path)
	requireNoError(t, err)
	defer archive.Close()
	file := archive.File[0]
	if len(archive.File) != 1 || file.Name != "bootstrap" || file.Mode()&0o555 != 0o555 || file.Modified.Year() > 1980 {
		t.Errorf("%s should contain only an executable, undated bootstrap; its first of %d files is %+v", path, len(archive.File), file.FileHeader)
	}
	content, err := file.Open()
	requireNoError(t, err)
	binary, err := io.ReadAll(content)
	requireNoError(t, err)
	return binary
}
