package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/nodeclass/manifest"
)

func newApplyCommand(o *options) *cobra.Command {
	var files []string
	request := event.Request{Action: event.Apply}
	cmd := o.addApprovalFlags(&cobra.Command{
		Use:   "apply -f (FILE | DIRECTORY)...",
		Short: "Create a class, or update it in place",
		Long: `Create EC2NodeClasses, or update them in place, from YAML or JSON. The
plan shows the diff, and how many nodes Karpenter will replace. Objects
of other kinds, such as NodePools, are reported and skipped.

The limit is ` + manifest.LimitDescription + `, with YAML aliases expanded.`,
		Example: `  nodemedic nodeclass apply -f class.yaml
  kustomize build . | nodemedic nodeclass apply -f - --wait --approve`,
		Args: requireArgs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(files) == 0 {
				return errors.New("a manifest is required: use -f FILE, -f DIRECTORY, or -f - for standard input")
			}
			var err error
			if request.Manifest, err = readManifests(cmd.Context(), files); err != nil {
				return err
			}
			return o.runRequest(cmd, request, printer.Table{})
		},
	})
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "manifest `file` or directory, or - for stdin")
	cmd.Flags().BoolVar(&request.Wait, "wait", false, "wait until the class is Ready")
	return cmd
}

// readManifests returns the manifests at paths as one string. Multiple files are parsed here, so that an error can name its
// file.
func readManifests(ctx context.Context, paths []string) (string, error) {
	files, err := listManifestFiles(paths)
	if err != nil {
		return "", err
	}
	var text string
	var merged manifest.Manifest
	for _, file := range files {
		err := readText(ctx, file, func(reader io.Reader) (err error) {
			text, err = readManifest(reader)
			switch {
			case err != nil:
				return err
			case len(files) == 1 && strings.TrimSpace(text) == "":
				return errors.New("the manifest is empty")
			case len(files) == 1:
				return nil
			}
			return merged.Read(text)
		})
		if err != nil {
			return "", err
		}
	}
	if len(files) > 1 {
		return merged.String(), nil
	}
	return text, nil
}

// listManifestFiles expands each directory in paths to its YAML and JSON files. As in kubectl, subdirectories are skipped.
func listManifestFiles(paths []string) (files []string, err error) {
	for _, path := range paths {
		if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
			files = append(files, path) // readText reports any error
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		previousCount := len(files)
		for _, entry := range entries {
			name := filepath.Join(path, entry.Name())
			switch {
			case strings.HasPrefix(entry.Name(), "."):
			case entry.IsDir():
				printMessage("", fmt.Sprintf("Skipped directory %s: pass it with another -f.", name))
			case strings.HasPrefix(entry.Name(), "kustomization."): // it may have no kind
				printMessage("", fmt.Sprintf("Skipped %s: to use it, pipe kustomize build into -f -.", name))
			case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
				files = append(files, name)
			}
		}
		if len(files) == previousCount {
			return nil, fmt.Errorf("%s has no .yaml, .yml or .json file", path)
		}
	}
	return files, nil
}

func readManifest(text io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(text, manifest.MaxBytes+1))
	switch {
	case err != nil:
		return "", err
	case len(data) > manifest.MaxBytes:
		return "", manifest.ErrTooLarge
	}
	// JSON encoding of the request would silently replace invalid UTF-8, including in userData.
	lineNumber := 0
	for line := range bytes.Lines(data) {
		if lineNumber++; !utf8.Valid(line) {
			return "", fmt.Errorf("line %d is not UTF-8: save the file as UTF-8", lineNumber)
		}
	}
	return string(data), nil
}
