package main

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodemedic/nodemedic/shared/job/event"
)

func TestMergeSettings(t *testing.T) {
	deployedVariables := map[event.Function]variables{
		event.Reaper:    {"DRY_RUN": "true", "BUS": "ours"},
		event.NodeClass: {"DRY_RUN": "false", "BUS": "ours", "SOAK": "72h"},
	}
	for name, c := range map[string]struct {
		function        event.Function
		shell, expected variables
	}{
		"function's settings":     {event.NodeClass, variables{"SOAK": "0s", "LATER": "true"}, variables{"DRY_RUN": "false", "BUS": "ours", "SOAK": "72h"}},
		"DRY_RUN is per function": {event.Reaper, nil, variables{"DRY_RUN": "true", "BUS": "ours", "SOAK": "72h"}},
		"shell enables DRY_RUN":   {event.NodeClass, variables{"DRY_RUN": "true"}, variables{"DRY_RUN": "true", "BUS": "ours", "SOAK": "72h"}},
		"shell disables DRY_RUN":  {event.Reaper, variables{"DRY_RUN": "false"}, variables{"DRY_RUN": "false", "BUS": "ours", "SOAK": "72h"}},
		"disabled function":       {event.Drainer, variables{"LAST_CALL": "false", "BUS": "mine"}, variables{"LAST_CALL": "false", "BUS": "ours", "SOAK": "72h"}},
	} {
		if diff := cmp.Diff(c.expected, mergeSettings(c.function, deployedVariables, c.shell)); diff != "" {
			t.Errorf("%s (-expected +got):\n%s", name, diff)
		}
	}
}
