//go:build deploy

package deploy

import (
	"crypto/sha256"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"sigs.k8s.io/yaml"

	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// newAccount starts an emulator with an empty bucket named releases.
func newAccount(t *testing.T) account {
	a := account{startMoto(t), testbed.Region}
	a.createBucket(t, "releases")
	return a
}

// syncDirectory is `aws s3 sync DIR s3://releases/nodemedic/`.
func (a account) syncDirectory(t *testing.T, dir string) {
	files, err := os.ReadDir(dir)
	requireNoError(t, err)
	for _, file := range files {
		a.putS3Resource(t, "releases/nodemedic/"+file.Name(), readFile(t, filepath.Join(dir, file.Name())))
	}
}

var packageLocation = inputs{"bucket": "releases", "prefix": "nodemedic/"}

func (r release) getModuleSource() string {
	return "git::file://" + r.repository + "//infra/opentofu?ref=v" + r.version
}

// assertDeployedCode checks that each function of a cluster's deployment runs the zip that is named for it.
func (a account) assertDeployedCode(t *testing.T, cluster string, zip func(function string) string) {
	t.Helper()
	functionCount := 0
	for name, arn := range a.readManifest(t, cluster).Functions {
		if arn == "" {
			continue
		}
		functionCount++
		function, err := lambda.NewFromConfig(a.newConfig()).GetFunctionConfiguration(t.Context(), &lambda.GetFunctionConfigurationInput{FunctionName: &arn})
		requireNoError(t, err)
		sum := sha256.Sum256(readFile(t, zip(name)))
		expect.Equal(t, "the hash of the "+name+" in "+cluster, *function.CodeSha256, base64.StdEncoding.EncodeToString(sum[:]))
	}
	if functionCount == 0 {
		t.Errorf("cluster %s has 0 functions, expected at least 1", cluster)
	}
}

func (r release) getZipPath(function string) string { return r.getFilePath(function + ".zip") }

func TestReleaseIsDeployedAndRolledBackByOneLineForOneCluster(t *testing.T) {
	requireReleaseFlag(t)
	t.Parallel()
	r, a := getRelease(t), newAccount(t)
	// Another version, whose zips differ in their last byte.
	other := release{t.TempDir(), "0.1.9"}
	requireNoError(t, os.MkdirAll(other.getDirectory(), 0o755))
	for _, function := range listLambdaFunctions(t) {
		requireNoError(t, os.WriteFile(other.getZipPath(function), append(readFile(t, r.getZipPath(function)), 0), 0o644))
	}
	a.syncDirectory(t, r.getDirectory())
	a.syncDirectory(t, other.getDirectory())

	staging, production := newRootModule(t, a), newRootModule(t, a)
	call := inputs{"source": r.getModuleSource(), "cluster_name": "staging", "package_s3": packageLocation, "package_version": r.version}
	staging.applyModule(t, call)
	production.applyModule(t, inputs{"source": r.getModuleSource(), "cluster_name": "production", "package_dir": r.getDirectory(), "package_version": r.version})
	a.assertDeployedCode(t, "staging", r.getZipPath)

	call["package_version"] = other.version
	staging.applyModule(t, call)
	a.assertDeployedCode(t, "staging", other.getZipPath)
	a.assertDeployedCode(t, "production", r.getZipPath)
}

func TestReleasedTemplateDeploysReleasedZips(t *testing.T) {
	requireReleaseFlag(t)
	t.Parallel()
	r, a := getRelease(t), newAccount(t)
	text := readFile(t, r.getFilePath("template.yaml"))
	if strings.Contains(string(text), "BuildMethod") {
		t.Error("the released template.yaml contains BuildMethod, expected it to be removed")
	}
	var parsed struct {
		Resources map[string]struct {
			Type       string
			Properties struct{ CodeURI string }
		}
	}
	requireNoError(t, yaml.Unmarshal(text, &parsed))
	for _, function := range listLambdaFunctions(t) {
		expect.Equal(t, "the code of the "+function, parsed.Resources[toCamelCase(function)].Properties.CodeURI, filepath.Base(r.getZipPath(function)))
	}
	lintTemplate(t, r.getFilePath("template.yaml"))

	r.createStack(t, a, r.getFilePath("template.yaml"))
	a.assertDeployedCode(t, testbed.ClusterName, r.getZipPath)
}

// createStack does what `sam deploy` does, with the release's zips. It returns the template as CloudFormation gets it.
func (r release) createStack(t *testing.T, a account, path string) template {
	for _, function := range listLambdaFunctions(t) {
		a.putS3Resource(t, "releases/zips/"+function+".zip", readFile(t, r.getZipPath(function)))
	}
	parameters := encodeJSON(t, inputs{"cluster_name": testbed.ClusterName}.toParameters())
	creationOutput := runCommand(t, a.setEndpoint(newPythonCommand("tests/deploy/stack.py", path, "nodemedic", "releases", string(parameters))))
	return decodeJSON[struct{ Template template }](t, creationOutput).Template
}
