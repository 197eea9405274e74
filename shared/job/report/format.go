package report

import (
	"fmt"
	"strings"
)

// FormatCount returns n and the noun, in the plural unless n is 1: "1 node", "2 nodes".
func FormatCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// JoinTruncated joins the first limit names and counts the rest, which keeps a message about thousands of objects readable.
func JoinTruncated(names []string, limit int) string {
	if omittedCount := len(names) - limit; omittedCount > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), omittedCount)
	}
	return strings.Join(names, ", ")
}
