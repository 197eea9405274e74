package main

import (
	"testing"
	"time"

	"github.com/spf13/cobra"
)

func TestRemoveDefaultTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		args            []string
		expectsDeadline bool
	}{
		"no flag":                    {args: []string{"drain"}},
		"zero":                       {args: []string{"drain", "--timeout", "0"}},
		"flag after the subcommand":  {args: []string{"drain", "--timeout", "5m"}, expectsDeadline: true},
		"flag before the subcommand": {args: []string{"--timeout", "5m", "drain"}, expectsDeadline: true},
		"another subcommand":         {args: []string{"reap"}, expectsDeadline: true},
	} {
		t.Run(name, func(t *testing.T) {
			o := &options{}
			var hasDeadline bool
			recordDeadline := func(*cobra.Command, []string) {
				ctx, cancel := o.withTimeout(t.Context())
				defer cancel()
				_, hasDeadline = ctx.Deadline()
			}
			root := &cobra.Command{}
			root.PersistentFlags().DurationVar(&o.timeout, "timeout", time.Minute, "")
			root.AddCommand(o.removeDefaultTimeout(&cobra.Command{Use: "drain", Run: recordDeadline}), &cobra.Command{Use: "reap", Run: recordDeadline})
			root.SetArgs(c.args)
			if err := root.Execute(); err != nil || hasDeadline != c.expectsDeadline {
				t.Errorf("hasDeadline is %t, expected %t; error: %v", hasDeadline, c.expectsDeadline, err)
			}
		})
	}
}
