package printer

import (
	"fmt"
	"io"
	"strings"

	"github.com/nodemedic/nodemedic/shared/job/report"
)

// WriteNames writes the name of each object with a finding, change or planned change, in the format of `kubectl get -o name`.
func (r *Report) WriteNames(w io.Writer) error {
	written := map[string]bool{}
	for _, e := range r.sortEntries() {
		if e.Outcome != report.Finding && e.Outcome != report.Changed && e.Outcome != report.Planned {
			continue
		}
		if err := writeName(w, e.Entry, written); err != nil {
			return err
		}
	}
	return nil
}

// writeName writes the name of e's object, or else its instance ID, unless written already contains it.
func writeName(w io.Writer, e report.Entry, written map[string]bool) error {
	name := string(e.Instance)
	if e.Object.Name != "" {
		resource := strings.ToLower(e.Object.Kind)
		if group, _, grouped := strings.Cut(e.Object.APIVersion, "/"); grouped {
			resource += "." + group
		}
		name = resource + "/" + e.Object.Name
	}
	if name == "" || written[name] {
		return nil
	}
	written[name] = true
	_, err := fmt.Fprintln(w, EscapeControls(name))
	return err
}
