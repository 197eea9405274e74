package testbed

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const auditedGroup = "testbed:audited"

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules:
  - level: Metadata
    userGroups: ["` + auditedGroup + `"]
`

// Request is a request to the API server.
type Request struct {
	Role Role
	// Verb is the RBAC verb: get, list, watch, create, update, patch, delete or deletecollection.
	Verb                         string
	Group, Resource, Subresource string
	Namespace, Name              string
	Code                         int // the HTTP status; in an APIProxy hook, 0 until Forward
	URI                          string
	Time                         time.Time
}

// Path returns the RBAC resource name, such as "nodes" or "nodes/status".
func (r Request) Path() string { return path.Join(r.Resource, r.Subresource) }

// IsWrite reports whether the request is mutating, regardless of its status code.
// Access reviews and server-side dry runs persist nothing, so they are not writes.
func (r Request) IsWrite() bool {
	reads := r.Verb == "get" || r.Verb == "list" || r.Verb == "watch"
	return !reads && !strings.HasPrefix(r.Resource, "selfsubject") && !strings.Contains(r.URI, "dryRun=All")
}

func (r Request) String() string {
	return fmt.Sprintf("%s: %s %s -> %d", r.Role, r.Verb, r.URI, r.Code)
}

// Requests is a list of requests in order of completion.
type Requests []Request

// Writes returns the mutating requests.
func (rs Requests) Writes() Requests { return rs.Filter(Request.IsWrite) }

// FilterByVerbAndPath returns the requests with the given verb and Path. An empty argument matches any value.
func (rs Requests) FilterByVerbAndPath(verb, path string) Requests {
	return rs.Filter(func(r Request) bool { return (verb == "" || r.Verb == verb) && (path == "" || r.Path() == path) })
}

// Filter returns the requests that satisfy predicate.
func (rs Requests) Filter(predicate func(Request) bool) Requests {
	return slices.DeleteFunc(slices.Clone(rs), func(r Request) bool { return !predicate(r) })
}

func (rs Requests) String() string {
	var text strings.Builder
	for _, r := range rs {
		fmt.Fprintf(&text, "\n  %s", r)
	}
	return text.String()
}

// AuditOffset is a byte offset in the audit log.
type AuditOffset int64

// GetAuditOffset returns the current size of the audit log.
func (env *Environment) GetAuditOffset(t TB) AuditOffset {
	t.Helper()
	info, err := os.Stat(env.auditPath())
	requireNoError(t, err)
	return AuditOffset(info.Size())
}

// ListRequests returns the requests that roles made after offset. With no roles, it returns those of every role.
func (env *Environment) ListRequests(t TB, offset AuditOffset, roles ...Role) Requests {
	t.Helper()
	if env.options.NoAudit {
		t.Fatalf("testbed: ListRequests requires the audit log, but Options.NoAudit is set")
	}
	requests, err := env.readAudit(offset)
	requireNoError(t, err)
	return requests.Filter(func(r Request) bool { return len(roles) == 0 || slices.Contains(roles, r.Role) })
}

// ListWrites returns the mutating requests of ListRequests.
func (env *Environment) ListWrites(t TB, offset AuditOffset, roles ...Role) Requests {
	t.Helper()
	return env.ListRequests(t, offset, roles...).Writes()
}

func (env *Environment) auditPath() string { return filepath.Join(env.Dir, "audit.log") }

type auditEvent struct {
	Verb, RequestURI         string
	User                     struct{ Username string }
	ObjectRef                struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	ResponseStatus           struct{ Code int }
	RequestReceivedTimestamp time.Time
}

func (env *Environment) readAudit(offset AuditOffset) (Requests, error) {
	file, err := os.Open(env.auditPath())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// Seeking one byte back and skipping the first line handles an offset in the middle of a line.
	if _, err := file.Seek(max(int64(offset)-1, 0), io.SeekStart); err != nil {
		return nil, err
	}
	var requests Requests
	for lines, isPartialLine := bufio.NewReader(file), offset > 0; ; isPartialLine = false {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return requests, nil
		}
		if isPartialLine {
			continue
		}
		var e auditEvent
		if err := errors.Join(err, json.Unmarshal(line, &e)); err != nil {
			return nil, fmt.Errorf("read the audit log: %w", err)
		}
		ref := e.ObjectRef
		requests = append(requests, Request{
			Role(path.Base(path.Dir(e.User.Username))), e.Verb, ref.APIGroup, ref.Resource, ref.Subresource,
			ref.Namespace, ref.Name, e.ResponseStatus.Code, e.RequestURI, e.RequestReceivedTimestamp,
		})
	}
}
