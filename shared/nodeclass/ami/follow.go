package ami

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/alias"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// parameterTarget is the AMI selection that a class's followed parameters specify.
type parameterTarget struct {
	// values are the AMI IDs and aliases that the parameters contain.
	values []string
	// targetNames are the IDs or the alias to set. They differ from values if an AWS AMI ID was converted to an alias.
	targetNames   []string
	lastModified  time.Time // the maximum over all parameters
	evidence      []string
	invalidReason string // empty if the target is usable
}

func (candidate parameterTarget) String() string { return strings.Join(candidate.targetNames, ", ") }

// parseParameterValue parses text, the value of parameter, as an AMI ID or an alias. It returns "" for any other value.
func parseParameterValue(parameter, text string) string {
	text = strings.TrimSpace(text)
	if amiIDPattern.MatchString(text) {
		return text
	}
	if parsed, err := alias.Parse(text); err == nil {
		return parsed.String()
	}
	// AWS also publishes each AMI's name and release version as sibling parameters.
	if family, isPublic := alias.ParseParameterFamily(parameter); isPublic {
		if pinned, found := family.WithVersionFrom(text); found {
			return pinned.String()
		}
	}
	return ""
}

func (e *classEvaluator) readParameterTarget(ctx context.Context) (candidate parameterTarget, err error) {
	followed := spec.GetFollowedParameters(e.class)
	parametersByName := e.catalog.readParameters(ctx, followed)
	for _, name := range followed {
		parameter, exists := parametersByName[name]
		value := parseParameterValue(name, parameter.Value)
		switch {
		case parameter.Err != nil:
			return candidate, parameter.Err
		case !exists:
			candidate.invalidReason = fmt.Sprintf("parameter %.200q does not exist", name)
			continue
		case value == "": // the value may be a secret, so it is not reported
			candidate.invalidReason = fmt.Sprintf("parameter %.200q does not contain one AMI id or alias as plain text", name)
			continue
		}
		candidate.values = sortUnique(append(candidate.values, value))
		candidate.evidence = append(candidate.evidence, fmt.Sprintf("parameter %s has had the value %s since %s", name, value, parameter.LastModified.UTC().Format(time.RFC3339)))
		if parameter.LastModified.After(candidate.lastModified) {
			candidate.lastModified = parameter.LastModified
		}
		target, err := e.convertToAlias(ctx, name, value)
		if isValidationError(err) {
			candidate.invalidReason = err.Error()
		} else if err != nil {
			return candidate, err
		}
		candidate.targetNames = sortUnique(append(candidate.targetNames, target))
	}
	return candidate, nil
}

// convertToAlias converts the AMI ID in an AWS public parameter to a pinned alias, if the class uses an alias.
func (e *classEvaluator) convertToAlias(ctx context.Context, parameter, value string) (string, error) {
	family, isPublic := alias.ParseParameterFamily(parameter)
	if !isPublic || e.liveSelection.Alias() == "" || !amiIDPattern.MatchString(value) {
		return value, nil
	}
	images, err := e.catalog.getAvailableImages(ctx, []string{value})
	if err != nil {
		return value, err
	}
	pinned, found := family.WithVersionFrom(images[value].Name)
	if !found {
		return value, newValidationError("cannot derive an alias from AMI %s: its name %.200q has no release version", value, images[value].Name)
	}
	return pinned.String(), nil
}

// isReverted reports whether another field manager overwrote the terms of a class that follows a parameter.
func (e *classEvaluator) isReverted() bool {
	return e.history.Source == sourceExternal && len(e.history.ParameterValues) > 0 && !slices.Equal(e.getLiveNames(), e.history.ParameterValues)
}

func (e *classEvaluator) isRejected(candidate parameterTarget) bool {
	return sets.New(e.history.Rejected...).HasAny(candidate.targetNames...)
}

// isPending reports whether the class will be updated to candidate after the soak time.
func (e *classEvaluator) isPending(candidate parameterTarget) bool {
	return candidate.invalidReason == "" && !slices.Equal(candidate.targetNames, e.getLiveNames()) && !e.isReverted() && !e.isRejected(candidate) && !slices.Equal(candidate.values, e.history.ParameterValues)
}

func (e *classEvaluator) getRemainingSoakTime(candidate parameterTarget) time.Duration {
	if soak := e.run.Settings.NodeClass.AMISoakTime; soak > 0 {
		return max(0, soak-e.run.Now().Sub(candidate.lastModified)).Round(time.Second)
	}
	return 0
}

// planFollow plans the update to the target of the class's parameters. It returns nil if no update is due.
func (e *classEvaluator) planFollow(ctx context.Context) (*Update, error) {
	followed := spec.GetFollowedParameters(e.class)
	if len(followed) == 0 {
		return nil, nil
	}
	candidate, err := e.readParameterTarget(ctx)
	if err != nil {
		return nil, err
	}
	entry := e.newEntry()
	entry.Evidence = candidate.evidence
	entry.Fix = shell.FormatCommand(append([]string{"aws", "ssm", "get-parameters", "--region", e.run.AWS.Region(), "--names"}, followed...)...)
	if !e.isPending(candidate) {
		return nil, e.diagnoseFollowing(ctx, entry, candidate)
	}
	if remaining := e.getRemainingSoakTime(candidate); remaining > 0 {
		entry.Fix = ""
		e.run.Report(entry.WithOutcome(report.Skipped, report.AMISoaking, fmt.Sprintf("the update to %s is due in %s (AMI_SOAK_TIME)", candidate, remaining)))
		return nil, nil
	}
	switch erased, err := e.isHistoryErased(ctx); {
	case errors.Is(err, errConcurrentFollow):
		e.run.Report(e.newEntry().WithOutcome(report.Skipped, report.AlreadyDone, errConcurrentFollow.Error()))
		return nil, nil
	case err != nil:
		return nil, err
	case erased:
		entry.Evidence = append(entry.Evidence, "the class has followed a parameter before, but is missing the annotation "+spec.HistoryAnnotation)
		entry.Fix = e.buildSetAMICommandIfValid(ctx, candidate.targetNames, entry.Fix)
		return nil, plan.Problemf(entry, report.AMIReverted,
			"%s replaced the whole class, so following has stopped: configure it to patch instead (in Argo CD, remove Replace=true)", e.describeChangeSource())
	}
	target, err := e.validateTarget(ctx, candidate.targetNames)
	if err != nil {
		return nil, toRefusedProblem(entry, candidate.String(), err)
	}
	next := e.history.recordChange(sourceFollow, e.getLastKnownGoodState(ctx, target), target, e.run.Now())
	next.ParameterValues, entry.Fix = candidate.values, e.buildSetAMICommand(candidate.targetNames)
	change := plan.Change{Entry: entry, Action: report.ClassPatched, Reason: report.AMIFollowed, Message: "updates the AMIs to the followed parameters' value " + candidate.String()}
	return e.planUpdate(ctx, next, change), nil
}

// diagnoseFollowing returns the Problem, if any, that prevents the update to candidate.
func (e *classEvaluator) diagnoseFollowing(ctx context.Context, entry report.Entry, candidate parameterTarget) error {
	switch {
	case candidate.invalidReason != "":
		entry.Evidence = append(entry.Evidence, fmt.Sprintf("%s is %.500q", spec.FollowAnnotation, e.class.Annotations[spec.FollowAnnotation]))
		return plan.Problemf(entry, report.ParameterUnusable, "the AMIs are not updated, because %s", candidate.invalidReason)
	case slices.Equal(candidate.targetNames, e.getLiveNames()):
		return nil
	case e.isReverted():
		entry.Fix = e.buildSetAMICommandIfValid(ctx, candidate.targetNames, entry.Fix)
		return plan.Problemf(entry, report.AMIReverted,
			"%s overwrote amiSelectorTerms, so following has stopped: configure it to ignore amiSelectorTerms and amiFamily", e.describeChangeSource())
	case e.isRejected(candidate):
		entry.Fix = e.buildSetAMICommandIfValid(ctx, candidate.targetNames, entry.Fix)
		return plan.Problemf(entry, report.AMIRejected, "the followed parameters still specify %s, which was rolled back: publish another AMI, or override with set-ami", candidate)
	}
	e.run.Report(e.newEntry().WithOutcome(report.Skipped, report.AMIOverridden, "set-ami overrides the followed parameters until their values change"))
	return nil
}
