package fakeaws

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

const maxFilterValues = 200

// filter is a parsed filter of a Describe call.
type filter struct {
	name     string
	exact    map[string]bool
	patterns []*regexp.Regexp
}

var wildcards = strings.NewReplacer(`\*`, ".*", `\?`, ".")

// parseFilters accepts the tag filters and those in supportedNames, and rejects any other.
func parseFilters(call *Call, supportedNames ...string) ([]filter, error) {
	var filters []filter
	total := 0
	for name, values := range call.Filters() {
		if !slices.Contains(supportedNames, name) && name != "tag-key" && !strings.HasPrefix(name, "tag:") {
			return nil, newBadRequest("InvalidParameterValue", "The filter '%s' is invalid", name)
		}
		f := filter{name: name, exact: map[string]bool{}}
		for _, value := range values {
			f.exact[value] = true
			if strings.ContainsAny(value, "*?") {
				f.patterns = append(f.patterns, regexp.MustCompile("^"+wildcards.Replace(regexp.QuoteMeta(value))+"$"))
			}
		}
		total += len(values)
		filters = append(filters, f)
	}
	if total > maxFilterValues {
		return nil, newBadRequest("FilterLimitExceeded", "The maximum number of filter values specified on a single call is %d", maxFilterValues)
	}
	return filters, nil
}

func (f filter) matchesValue(value string) bool {
	return f.exact[value] || slices.ContainsFunc(f.patterns, func(p *regexp.Regexp) bool { return p.MatchString(value) })
}

// matchesFilters reports whether a resource with the given tags and fields matches every filter.
func matchesFilters(filters []filter, tags map[string]string, getField func(name string) string) bool {
	for _, f := range filters {
		var isMatch bool
		if key, ok := strings.CutPrefix(f.name, "tag:"); ok {
			value, tagged := tags[key]
			isMatch = tagged && f.matchesValue(value)
		} else if f.name == "tag-key" {
			isMatch = slices.ContainsFunc(slices.Collect(maps.Keys(tags)), f.matchesValue)
		} else {
			isMatch = f.matchesValue(getField(f.name))
		}
		if !isMatch {
			return false
		}
	}
	return true
}

type tagXML struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

func toTagSet(tags map[string]string) []tagXML {
	set := make([]tagXML, 0, len(tags))
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		set = append(set, tagXML{key, tags[key]})
	}
	return set
}
