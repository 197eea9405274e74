package manifest

import (
	"maps"
	"regexp"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
)

var placeholderPattern = regexp.MustCompile(`\$\{[A-Z][A-Z0-9_]*\}`)

// FindPlaceholder returns the first unsubstituted envsubst variable in class, such as ${CLUSTER_NAME}, or "". It skips
// userData, whose variables belong to the shell script.
func FindPlaceholder(class karpenter.ClassSpec) string {
	fields := maps.Clone(class)
	delete(fields, karpenter.UserDataField)
	return string(placeholderPattern.Find(kube.MustMarshalJSON(fields)))
}
