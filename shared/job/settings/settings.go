// Package settings parses the environment variables. Their names are the same in SAM, OpenTofu and the CLI.
package settings

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Settings is the complete configuration. Each nested struct is read by only one function.
type Settings struct {
	ClusterName  string `env:"CLUSTER_NAME,required,notEmpty"`
	DryRun       bool   `env:"DRY_RUN" envDefault:"false"`
	EventBusName string `env:"EVENT_BUS_NAME" envDefault:"default"`
	// ChatTopicARN, if set, makes a run publish a chat notice, which an EventBridge rule forwards to this SNS topic.
	ChatTopicARN string `env:"CHAT_TOPIC_ARN"`

	Reaper    Reaper
	Drainer   Drainer
	NodeClass NodeClass
	Fencer    Fencer
}

// Reaper contains the reaper's settings.
type Reaper struct {
	// ExtraFinalizers are removed from a terminated instance's Node and NodeClaim in addition to Karpenter's finalizer.
	ExtraFinalizers []string `env:"EXTRA_FINALIZERS"`
}

// NodeClass contains the nodeclass function's settings.
type NodeClass struct {
	// AMISoakTime is the minimum age of a followed SSM parameter's value before it is applied to an EC2NodeClass.
	AMISoakTime time.Duration `env:"AMI_SOAK_TIME" envDefault:"0s"`
	// Heal makes Karpenter re-evaluate an EC2NodeClass with a stale Ready=False condition.
	Heal bool `env:"HEAL_NODECLASSES" envDefault:"true"`
	// ReleaseTerminating removes the finalizer of a terminating EC2NodeClass that no NodeClaim refers to.
	ReleaseTerminating bool `env:"RELEASE_TERMINATING_CLASSES" envDefault:"false"`
	// LiftStuckTaints removes a CSI startup taint that its driver failed to remove.
	LiftStuckTaints bool `env:"LIFT_STUCK_TAINTS" envDefault:"false"`
}

// Fencer contains the fencer's settings.
type Fencer struct {
	// FenceAfter is the time without a heartbeat after which an instance is terminated even if its status checks pass.
	FenceAfter time.Duration `env:"FENCE_AFTER" envDefault:"10m"`
}

var (
	clusterNamePattern = regexp.MustCompile(`^[0-9A-Za-z][\w-]{0,99}$`)
	busNamePattern     = regexp.MustCompile(`^[\w./:-]+$`)
)

// Parse reads settings from variables in the form of os.Environ. An error names the variable.
func Parse(environ []string) (Settings, error) {
	s, err := env.ParseAsWithOptions[Settings](env.Options{Environment: env.ToMap(environ)})
	if parseErr, ok := errors.AsType[env.ParseError](err); ok {
		return s, fmt.Errorf("setting %s: %w", getVariableName(parseErr.Name), parseErr.Err)
	}
	if err != nil {
		return s, err
	}
	if !clusterNamePattern.MatchString(s.ClusterName) {
		return s, fmt.Errorf("setting CLUSTER_NAME: %.120q is not an EKS cluster's name", s.ClusterName)
	}
	if !busNamePattern.MatchString(s.EventBusName) {
		return s, fmt.Errorf("setting EVENT_BUS_NAME: %.120q is not an event bus's name", s.EventBusName)
	}
	if err := s.Drainer.normalizeAndValidate(); err != nil {
		return s, err
	}
	if s.NodeClass.AMISoakTime < 0 {
		return s, fmt.Errorf("setting AMI_SOAK_TIME: %s is negative", s.NodeClass.AMISoakTime)
	}
	if s.Fencer.FenceAfter < 2*time.Minute {
		return s, fmt.Errorf("setting FENCE_AFTER: %s is less than the minimum of 2m", s.Fencer.FenceAfter)
	}
	s.Reaper.ExtraFinalizers = strings.Fields(strings.Join(s.Reaper.ExtraFinalizers, " "))
	for _, name := range s.Reaper.ExtraFinalizers {
		if violations := validation.IsQualifiedName(name); len(violations) > 0 {
			return s, fmt.Errorf("setting EXTRA_FINALIZERS: %.120q is not a finalizer's name: %s", name, violations[0])
		}
	}
	return s, nil
}

// getVariableName returns the environment variable of a struct field, because the parser's errors contain only the field
// name.
func getVariableName(field string) string {
	for _, group := range []reflect.Type{
		reflect.TypeFor[Settings](), reflect.TypeFor[Reaper](), reflect.TypeFor[Drainer](), reflect.TypeFor[NodeClass](), reflect.TypeFor[Fencer](),
	} {
		if found, ok := group.FieldByName(field); ok {
			return found.Tag.Get("env")
		}
	}
	return field
}
