package main

import (
	"bufio"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readText calls read with the UTF-8 content of path, or of standard input if path is "-". Errors include the file name.
func readText(ctx context.Context, path string, read func(io.Reader) error) (err error) {
	name, file := "standard input", os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer file.Close()
		name = path
	}
	if err := runUntilCancelled(ctx, func() error { return decodeText(file, read) }); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

const gzipMagic = "\x1f\x8b"

// decodeText decompresses gzip, which CloudWatch Logs and Firehose use for S3 exports, and converts to UTF-8 according to any
// byte-order mark.
func decodeText(file io.Reader, read func(io.Reader) error) (err error) {
	buffered := bufio.NewReader(file)
	file = buffered
	if start, _ := buffered.Peek(len(gzipMagic)); string(start) == gzipMagic {
		if file, err = gzip.NewReader(buffered); err != nil {
			return err
		}
	}
	return read(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
}
