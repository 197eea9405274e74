// Package instance models an EC2 instance without depending on the AWS SDK.
package instance

import (
	"fmt"
	"regexp"
	"strings"
)

// ID is a validated instance ID. EC2's filters accept wildcards, so only validated IDs may be passed to them.
type ID string

const idPattern = `i-(?:[0-9a-f]{17}|[0-9a-f]{8})`

var (
	exactIDRegexp    = regexp.MustCompile(`^` + idPattern + `$`)
	embeddedIDRegexp = regexp.MustCompile(`\b` + idPattern + `\b`)
	providerIDRegexp = regexp.MustCompile(`^aws:///([a-z0-9-]*)/(` + idPattern + `)$`)
)

// ParseID accepts "i-" followed by 8 or 17 hexadecimal digits.
func ParseID(text string) (ID, error) {
	if !exactIDRegexp.MatchString(text) {
		return "", fmt.Errorf("%.40q is not an instance id: expected i- and 8 or 17 lower-case hexadecimal digits", text)
	}
	return ID(text), nil
}

// UnmarshalText validates the ID during decoding.
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}

// TerminateCommand returns the AWS CLI command that terminates the instance. It is only printed, for an operator to run.
func (id ID) TerminateCommand(region string) string {
	return fmt.Sprintf("aws ec2 terminate-instances --region %s --instance-ids %s", region, id)
}

// ExtractIDs returns the instance IDs that occur in text as whole words.
func ExtractIDs(text string) []ID {
	var ids []ID
	for _, match := range embeddedIDRegexp.FindAllString(text, -1) {
		ids = append(ids, ID(match))
	}
	return ids
}

// ProviderID is the zone and instance ID in the providerID of a Node or a NodeClaim.
type ProviderID struct {
	Zone string // empty on some old nodes, and if only a VolumeAttachment references the instance
	ID   ID
}

// ParseProviderID accepts only a plain EC2 providerID. The whole text must match, because Fargate, HyperPod and hybrid
// providerIDs can end in another machine's instance ID, or in a string of the same format.
func ParseProviderID(text string) (ProviderID, bool) {
	match := providerIDRegexp.FindStringSubmatch(text)
	if match == nil {
		return ProviderID{}, false
	}
	return ProviderID{Zone: match[1], ID: ID(match[2])}, true
}

// IsInRegion reports whether p.Zone belongs to region: us-west-2a and us-west-2-lax-1a are in us-west-2, and us-west-21a
// is not.
func (p ProviderID) IsInRegion(region string) bool {
	rest, found := strings.CutPrefix(p.Zone, region)
	return found && region != "" && rest != "" && (rest[0] < '0' || rest[0] > '9')
}

// ToProviderIDs converts ids to ProviderIDs with an empty Zone.
func ToProviderIDs(ids []ID) []ProviderID {
	converted := make([]ProviderID, len(ids))
	for i, id := range ids {
		converted[i].ID = id
	}
	return converted
}
