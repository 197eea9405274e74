package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/shared/admin/replay"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

func newReplayCommand(o *options) *cobra.Command {
	var files []string
	var deadLetters, archive bool
	var since, until string
	cmd := o.addApprovalFlags(&cobra.Command{
		Use:   "replay (-f FILE | --dlq | --archive --since TIME)",
		Short: "Send events again, each to the function that owns it",
		Long: `Send events again, each to the function that owns it.

A file of up to 64 MiB may contain events as JSON, bare or in SQS, SNS, Lambda
or CloudWatch Logs envelopes, and may be compressed with gzip. A directory is
read recursively. Nothing is sent unless all input can be read. A message that
is not an event is a finding.

A dead letter is deleted only after its replay has succeeded. A replay of the
archive reaches nodemedic's own rules, and never Karpenter's.`,
		Example: `  nodemedic replay -f events.jsonl
  nodemedic replay --dlq --remote --approve
  nodemedic replay --archive --since 3h --until 2027-01-02T15:00:00Z`,
		Args: requireArgs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch fromFiles := len(files) > 0; {
			case archive && !fromFiles && !deadLetters:
				return o.replayArchive(cmd, since, until)
			case fromFiles == deadLetters || archive:
				return errors.New("specify exactly one source: -f FILE, --dlq or --archive")
			case since != "" || until != "":
				return errors.New("--since and --until require --archive")
			case deadLetters:
				return o.runInClusters(cmd, replayDeadLetters)
			}
			return o.replayFiles(cmd, files)
		},
	})
	flags := cmd.Flags()
	flags.StringArrayVarP(&files, "filename", "f", nil, "a `file`, a directory, or - for stdin; repeatable")
	flags.BoolVar(&deadLetters, "dlq", false, "replay the dead-letter queue")
	flags.BoolVar(&archive, "archive", false, "replay the EventBridge archive")
	flags.StringVar(&since, "since", "", "start `time`: 2027-01-02T15:04:05Z, or age: 2d")
	flags.StringVar(&until, "until", "", "end `time` (default: now)")
	return cmd
}

func (o *options) replayFiles(cmd *cobra.Command, files []string) error {
	input, err := readEventInput(cmd.Context(), files)
	if err != nil {
		return err
	}
	events := &input.events
	return o.runInClusters(cmd, func(ctx context.Context, s *session) error {
		printMessage("", "Read "+report.FormatCount(events.Count, "event")+".")
		s.report.Add("", append(input.entries, events.ReportUnowned()...)...)
		events.Replay(ctx, s.replayBatch)
		return nil
	})
}

func (s *session) replayBatch(ctx context.Context, function event.Function, request event.Request) []report.Entry {
	printMessage("", fmt.Sprintf("Sending the %s function %s...", function, report.FormatCount(len(request.Events), "event")))
	entries := s.queryFunction(ctx, function, request)
	s.report.Add(function, entries...)
	return entries
}

func replayDeadLetters(ctx context.Context, s *session) error {
	deployed, err := s.getDeployment()
	if err != nil {
		return err
	}
	queue, err := deployed.DeadLetterQueue()
	if err != nil {
		return err
	}
	printMessage("", "Reading queue "+queue.Name()+"...")
	replayer := replay.DeadLetters{Queue: queue, Send: s.replayBatch, Approve: s.approve, VisibilityTimeout: s.timeout}
	s.addCommandEntries("command: replay --dlq", replayer.Replay(ctx)...)
	return nil
}

func (o *options) replayArchive(cmd *cobra.Command, since, until string) error {
	if since == "" {
		return errors.New("--archive requires --since, such as --since 2h")
	}
	window, err := replay.ParseWindow(since, until, time.Now())
	if err != nil {
		return err
	}
	return o.runInClusters(cmd, func(ctx context.Context, s *session) error {
		deployed, err := s.getDeployment()
		if err != nil {
			return err
		}
		entry := replay.PlanArchive(deployed, window)
		if o.approve && s.env.Settings.DryRun {
			return errors.New("DRY_RUN is set, so the replay was not started: unset it")
		}
		if o.approve {
			entry = replay.RunArchive(ctx, deployed, window, func(line string) { printMessage("", line) })
		}
		s.addCommandEntries("command: replay --archive", entry)
		return nil
	})
}
