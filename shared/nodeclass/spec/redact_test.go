package spec

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
)

func TestUserDataSubstringIsRedactedUnderAnyQuoting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	separators := []string{" ", "\n", "\r\n", "\t", "=", `"`, `\`, `\n`, " <&> ", "\x00", "\u2028"}
	quotings := []func(string) string{strconv.Quote, strconv.QuoteToASCII, func(s string) string { return string(kube.MustMarshalJSON(s)) }}
	for range 500 {
		fragments := make([]string, 2+random.IntN(30))
		for i := range fragments {
			fragments[i] = "zq" + strings.Repeat("y", random.IntN(8)) + separators[random.IntN(len(separators))]
		}
		from := random.IntN(len(fragments) - 1)
		quote := strings.Join(fragments[from:from+2+random.IntN(len(fragments)-from-1)], "")
		for range random.IntN(4) {
			quote = quotings[random.IntN(len(quotings))](quote)
		}
		redactedMessage := Redact(fmt.Sprintf("denied: %s is forbidden", quote), karpenter.ClassSpec{"userData": strings.Join(fragments, "")})
		if strings.Contains(redactedMessage, "zq") || !strings.HasPrefix(redactedMessage, "denied: ") || !strings.HasSuffix(redactedMessage, " is forbidden") {
			t.Fatalf("Redact of a message with %q returned %q, expected only the userData to be removed", quote, redactedMessage)
		}
	}
}

func TestRedactPreservesErrorTextThatSharesTokensWithUserData(t *testing.T) {
	spec := karpenter.ClassSpec{"userData": "kind: NodeConfig\nspec:\n  kubelet: {maxPods: 20}\n# must run as root, key hunter22"}
	const reason = `spec.kubelet.podsPerCore: Invalid value: -1: must be positive`
	if actual, expected := Redact("spec.role: must be set, not hunter22", spec), "spec.role: must be set, not [redacted]"; actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
	if actual := Redact(reason, spec); actual != reason {
		t.Errorf("Redact returned %q, expected %q", actual, reason)
	}
}
