//go:build deploy

package deploy

import (
	"slices"
	"strings"
	"testing"
)

func TestViewerPolicyOnlyReadsAndInvokesTheDoctor(t *testing.T) {
	forEachDeployment(t, func(t *testing.T, d deployment) {
		invokes := false
		for _, s := range d.Viewer.Statement {
			for _, action := range s.Action {
				_, verb, _ := strings.Cut(action, ":")
				switch {
				case action == "lambda:InvokeFunction" && slices.Equal(s.Resource, []string{formatSymbol("Doctor", "Arn")}):
					invokes = true
				case strings.Contains(verb, "*") || !strings.HasPrefix(verb, "Describe") && !strings.HasPrefix(verb, "Get"):
					t.Errorf("the viewer policy allows %s on %s, expected it not to", action, s.Resource)
				}
			}
		}
		if _, isDeployed := d.Functions["Doctor"]; invokes != isDeployed {
			t.Errorf("the viewer's permission to invoke the doctor function is %t, expected %t", invokes, isDeployed)
		}
	})
}
