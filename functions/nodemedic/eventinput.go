package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodemedic/nodemedic/shared/admin/eventfile"
	"github.com/nodemedic/nodemedic/shared/admin/replay"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// eventFileExtensions are the extensions of the files that are read in a directory. Firehose's files have none.
var eventFileExtensions = []string{"", ".json", ".jsonl", ".ndjson", ".log", ".txt", ".csv", ".tsv", ".gz"}

// maxNonEventsShown is the maximum number of non-event messages that are listed for each file.
const maxNonEventsShown = 5

// eventInput is the parsed content of the input files.
type eventInput struct {
	events  replay.Events
	entries []report.Entry // for skipped files and non-event messages
	// firstNonEventErr is reported if the input contains no event.
	firstNonEventErr error
}

// readEventInput reads the files, directories or standard input at paths. It fails if any is unreadable, or if none contains an
// event.
func readEventInput(ctx context.Context, paths []string) (*eventInput, error) {
	s := &eventInput{}
	for _, path := range paths {
		read := s.readFile
		if info, err := os.Stat(path); err == nil && info.IsDir() && path != "-" {
			read = s.readDirectory
		}
		if err := read(ctx, path); err != nil {
			return nil, err
		}
	}
	switch {
	case s.events.Count > 0:
		return s, nil
	case s.firstNonEventErr != nil:
		return nil, fmt.Errorf("the input contains no event: %w", s.firstNonEventErr)
	}
	return nil, errors.New("the input contains no event")
}

// readDirectory reads the files under directory recursively, in lexical order. Hidden files are skipped without an entry.
func (s *eventInput) readDirectory(ctx context.Context, directory string) error {
	return fs.WalkDir(os.DirFS(directory), ".", func(name string, entry fs.DirEntry, err error) error {
		path, hidden := filepath.Join(directory, name), name != "." && strings.HasPrefix(filepath.Base(name), ".")
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", directory, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir():
			return nil
		}
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		if info.Mode().IsRegular() && slices.Contains(eventFileExtensions, strings.ToLower(filepath.Ext(name))) {
			return s.readFile(ctx, path)
		}
		s.entries = append(s.entries, newFileEntry(path).WithOutcome(report.Skipped, report.OfNoInterest, "unrecognized file type: to replay it, pass it with -f"))
		return nil
	})
}

func newFileEntry(path string) report.Entry {
	return report.Entry{Object: report.Object{Kind: "File", Name: path}}
}

func (s *eventInput) readFile(ctx context.Context, path string) error {
	if info, err := os.Stat(path); err == nil && info.Size() > 2*eventfile.MaxFileBytes+2 { // too large even as UTF-16
		return fmt.Errorf("%s: %w", path, eventfile.ErrTooLarge)
	}
	entry, nonEventCount := newFileEntry(path), 0
	visitor := eventfile.Visitor{OnEvent: s.events.Add, OnNonEvent: func(cause error) {
		if s.firstNonEventErr == nil {
			s.firstNonEventErr = fmt.Errorf("%s: %w", path, cause)
		}
		if nonEventCount++; nonEventCount <= maxNonEventsShown {
			entry.Evidence = append(entry.Evidence, cause.Error())
		}
	}}
	if err := readText(ctx, path, func(text io.Reader) error { return eventfile.Read(text, visitor) }); err != nil {
		return err
	}
	if nonEventCount > 0 {
		s.entries = append(s.entries, entry.WithOutcome(report.Finding, report.NotAnEvent, "not replayed: "+report.FormatCount(nonEventCount, "message")+" that no function handles"))
	}
	return nil
}
