package cli

import (
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const pendingAMI = "ami-0bbbbbbbbbbbbbbb2"

// createSoakingClass creates a deployment with a soak time of 72 hours, and a class whose AMI parameter has just changed. The
// change event is in the dead-letter queue.
func createSoakingClass(t *testing.T) (d staticDeployment, getAMI func() string) {
	const parameter = "/nodemedic/ami/al2023-x86_64"
	d = createStaticDeployment(testEnv.AWS, "demo")
	testEnv.AWS.PutImage(fakeaws.Image{ID: testbed.DefaultImage})
	testEnv.AWS.PutImage(fakeaws.Image{ID: pendingAMI})
	testEnv.AWS.PutParameter(fakeaws.Parameter{Name: parameter, Value: pendingAMI})
	testEnv.AWS.Enqueue(d.getQueueName(), string(testbed.ReadSampleEvent(t, "parameter-change.json")))
	class := testEnv.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) { c.Annotations["nodemedic.io/ami-parameter"] = parameter })
	return d, func() string { return testbed.Get(t, testEnv, class).Spec.AMISelectorTerms[0].ID }
}

func TestALocalReplayKeepsTheDeployedSoakTime(t *testing.T) {
	s := newShell(t)
	_, getAMI := createSoakingClass(t)
	s.env = append(s.env, "AMI_SOAK_TIME=0s", "LAST_CALL=true")
	got := s.runCommand(0, "replay --dlq --approve")
	assertContains(t, got.stderr, "Using the settings of the deployed functions. They ignore this shell's AMI_SOAK_TIME.")
	expect.Equal(t, "the class's AMI", getAMI(), testbed.DefaultImage)

	// Without a deployment, the shell's settings apply and the same event updates the class.
	testEnv.AWS.RemoveParameter("/nodemedic/demo/deployment")
	s.writeFile("change.json", testbed.ReadSampleEvent(t, "parameter-change.json"))
	expect.Equal(t, "the source of the settings", s.runForReport(0, "replay -f change.json --approve").Settings, printer.SettingsSource(""))
	expect.Equal(t, "the class's AMI", getAMI(), pendingAMI)
}

func TestNoClassChangesIfDeployedSettingsAreUnreadable(t *testing.T) {
	for name, injectFault := range map[string]func(staticDeployment){
		"the parameter is denied":     func(staticDeployment) { testEnv.AWS.SetHook("ssm:GetParameter", fakeaws.Deny) },
		"the configuration is denied": func(staticDeployment) { testEnv.AWS.SetHook("lambda:GetFunctionConfiguration", fakeaws.Deny) },
		"the key is denied": func(d staticDeployment) {
			testEnv.AWS.UpdateFunction(d.arns["nodeclass"], func(f *fakeaws.Function) { f.Encrypted = true })
		},
		"a value is from a later release": func(d staticDeployment) { d.setVariable("nodeclass", "AMI_SOAK_TIME", "3d") },
		"the parameter is from a later release": func(staticDeployment) {
			testEnv.AWS.PutParameter(fakeaws.Parameter{Name: "/nodemedic/demo/deployment", Value: `{"version":2}`})
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			d, getAMI := createSoakingClass(t)
			terminatedNode := createTerminatedNode(t, 1)
			injectFault(d)
			s.writeFile("change.json", testbed.ReadSampleEvent(t, "parameter-change.json"))
			assertContains(t, s.runCommand(2, "replay -f change.json --approve").stderr, "refusing automatic class changes")
			expect.Equal(t, "the class's AMI", getAMI(), testbed.DefaultImage)
			expect.Equal(t, "the source of the settings", s.runForReport(0, "reap --approve").Settings, printer.SettingsUnknown)
			assertNodesDeleted(t, terminatedNode)
		})
	}
}

func TestDeployedDryRunAppliesToLocalRun(t *testing.T) {
	s := newShell(t)
	createStaticDeployment(testEnv.AWS, "demo").setVariable("reaper", "DRY_RUN", "true")
	terminatedNode := createTerminatedNode(t, 1)
	assertContains(t, s.runCommand(2, "reap --approve").stderr, "The deployed reaper is in dry run", "DRY_RUN=false")
	assertNodesExist(t, terminatedNode)
	s.env = append(s.env, "DRY_RUN=false")
	s.runCommand(0, "reap --approve")
	assertNodesDeleted(t, terminatedNode)
}

func TestProfileWithMFAPromptsOnce(t *testing.T) {
	s := newShell(t)
	const serial = "arn:aws:iam::" + fakeaws.Account + ":mfa/phone"
	s.useAWSConfig(formatProfile("base", testbed.Region, testEnv.AWS) + "[profile admin]\nregion = us-west-2\nsource_profile = base\n" +
		"role_arn = arn:aws:iam::" + fakeaws.Account + ":role/operator\nmfa_serial = " + serial + "\n")
	// The AssumeRole client uses only the STS-specific endpoint.
	s.env = append(s.env, "AWS_ENDPOINT_URL="+testEnv.AWS.URL, "AWS_ENDPOINT_URL_STS="+testEnv.AWS.URL)
	testEnv.AWS.SetHandler("sts:AssumeRole", func(_ *fakeaws.Server, call *fakeaws.Call) (any, error) {
		if call.Params.Get("SerialNumber") != serial || call.Params.Get("TokenCode") != "123456" {
			return nil, &fakeaws.Error{Status: http.StatusForbidden, Code: "AccessDenied", Message: "MultiFactorAuthentication failed with invalid MFA one time pass code."}
		}
		id, secret := fakeaws.Credentials(string(testbed.Operator))
		return struct {
			ID      string    `xml:"AssumeRoleResult>Credentials>AccessKeyId"`
			Secret  string    `xml:"AssumeRoleResult>Credentials>SecretAccessKey"`
			Token   string    `xml:"AssumeRoleResult>Credentials>SessionToken"`
			Expires time.Time `xml:"AssumeRoleResult>Credentials>Expiration"`
		}{id, secret, "", time.Now().Add(time.Hour).UTC()}, nil
	})
	terminatedNode := createTerminatedNode(t, 1)
	createStaticFleet(2)
	for _, c := range []struct{ exitCode, line, expected string }{
		{"123456", "reap --cluster demo --approve", "1 change made"},
		{"123456", "status --all-clusters", "2 healthy"},
		{"000000", "status --cluster cluster-0,cluster-1", "invalid MFA"},
	} {
		testEnv.AWS.ClearCalls()
		s.stdin = []byte(c.exitCode + "\n")
		cmd := s.newCommand(strings.Fields(c.line + " --profile admin")...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // detaches from the test's controlling terminal
		output, _ := cmd.CombinedOutput()
		assertContains(t, string(output), c.expected)
		expect.Equal(t, "prompts", strings.Count(string(output), "MFA code for "+serial), 1)
		expect.Equal(t, "roles assumed", len(testEnv.AWS.ListCalls("sts:AssumeRole")), 1)
	}
	assertNodesDeleted(t, terminatedNode)
}
