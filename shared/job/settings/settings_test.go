package settings_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nodemedic/nodemedic/shared/job/settings"
)

func TestSettingsOverrideSafeDefaults(t *testing.T) {
	for variable, change := range map[string]func(*settings.Settings){
		"UNRELATED=1":                           func(*settings.Settings) {},
		"DRY_RUN=":                              func(*settings.Settings) {},
		"LAST_CALL=":                            func(*settings.Settings) {},
		"EXTRA_FINALIZERS=":                     func(*settings.Settings) {},
		"DRY_RUN=True":                          func(s *settings.Settings) { s.DryRun = true },
		"EVENT_BUS_NAME=team.outcomes":          func(s *settings.Settings) { s.EventBusName = "team.outcomes" },
		"EXTRA_FINALIZERS= a.io/one, b.io/two,": func(s *settings.Settings) { s.Reaper.ExtraFinalizers = []string{"a.io/one", "b.io/two"} },
		"FENCE_AFTER=2m":                        func(s *settings.Settings) { s.Fencer.FenceAfter = 2 * time.Minute },
		"AUTO_SCALING_GROUPS= a, b c,":          func(s *settings.Settings) { s.Drainer.Groups = []string{"a", "b c"} },
		"LAST_CALL=false":                       func(s *settings.Settings) { s.Drainer.LastCall = false },
		"AMI_SOAK_TIME=36h":                     func(s *settings.Settings) { s.NodeClass.AMISoakTime = 36 * time.Hour },
		"HEAL_NODECLASSES=0":                    func(s *settings.Settings) { s.NodeClass.Heal = false },
		"RELEASE_TERMINATING_CLASSES=true":      func(s *settings.Settings) { s.NodeClass.ReleaseTerminating = true },
		"LIFT_STUCK_TAINTS=true":                func(s *settings.Settings) { s.NodeClass.LiftStuckTaints = true },
	} {
		expected := settings.Settings{
			ClusterName: "demo", EventBusName: "default", NodeClass: settings.NodeClass{Heal: true},
			Fencer: settings.Fencer{FenceAfter: 10 * time.Minute},
		}
		expected.Drainer = settings.Drainer{
			LastCall: true, Surge: true, SurgeTimeout: 10 * time.Minute, SurgeOverlap: 30 * time.Second, Hooks: []string{"nodemedic"}, Maintenance: "retirement", MaintenanceLead: time.Hour, Rebalance: "ignore",
		}
		change(&expected)
		actual, err := settings.Parse([]string{"CLUSTER_NAME=demo", variable})
		if diff := cmp.Diff(expected, actual, cmpopts.EquateEmpty()); diff != "" || err != nil {
			t.Errorf("Parse(%s) returned error %v and settings (-expected +actual):\n%s", variable, err, diff)
		}
	}
}

func TestInvalidSettingErrorNamesTheVariable(t *testing.T) {
	for _, variable := range []string{
		"CLUSTER_NAME=", "CLUSTER_NAME=demo ", "CLUSTER_NAME=*", "CLUSTER_NAME=../demo", "CLUSTER_NAME=" + strings.Repeat("a", 101),
		"CLUSTER_NAME=arn:aws:eks:us-west-2:111122223333:cluster/demo",
		"DRY_RUN=perhaps", "EVENT_BUS_NAME=two words", "EXTRA_FINALIZERS=*", "EXTRA_FINALIZERS=a.io/one;b.io/two", "LAST_CALL=never", "FENCE_AFTER=119s",
		"SURGE=x", "DRAIN_TIMEOUT=0s", "SURGE_TIMEOUT=0s", "SURGE_OVERLAP=-1s", "DRAIN_TIMEOUT=15", "LOAD_BALANCER_HOLD=-1s", "MAINTENANCE=some", "MAINTENANCE_LEAD=0s", "REBALANCE=true",
		"AMI_SOAK_TIME=2d", "AMI_SOAK_TIME=5", "AMI_SOAK_TIME=-1h", "HEAL_NODECLASSES=2", "RELEASE_TERMINATING_CLASSES=x", "LIFT_STUCK_TAINTS=x",
	} {
		name, _, _ := strings.Cut(variable, "=")
		if _, err := settings.Parse([]string{"CLUSTER_NAME=demo", variable}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("Parse(%s) returned error %v, expected an error that names %s", variable, err, name)
		}
	}
	if _, err := settings.Parse(nil); err == nil || !strings.Contains(err.Error(), "CLUSTER_NAME") {
		t.Errorf("Parse(nil) returned error %v, expected an error that names CLUSTER_NAME", err)
	}
}
