package kube

import (
	"net/http"
	"sync"
	"time"
)

// serverClock estimates the API server's time from the Date header of its responses.
type serverClock struct {
	mu     sync.Mutex
	offset time.Duration // server time minus local time
}

// Now returns the API server's time, accurate to one second after the first response. It is comparable with timestamps that
// the server sets on objects, regardless of local clock skew.
func (c *Client) Now() time.Time { return c.clock.getTime() }

func (c *serverClock) getTime() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Round(0) strips the monotonic reading, which may not advance while Lambda freezes the process.
	return time.Now().Round(0).Add(c.offset)
}

// adjustOffset updates offset from a Date header, which the server generated between sentAt and receivedAt and truncated to
// seconds. An offset within the possible range is kept. Otherwise it becomes the minimum of the range, so that no heartbeat
// is considered stale too early.
func (c *serverClock) adjustOffset(date, sentAt, receivedAt time.Time) {
	minOffset, maxOffset := date.Sub(receivedAt), date.Add(time.Second).Sub(sentAt)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.offset < minOffset || c.offset > maxOffset {
		c.offset = minOffset
	}
}

// clockSyncTransport passes the Date header of each response to clock.
type clockSyncTransport struct {
	next  http.RoundTripper
	clock *serverClock
}

func (t clockSyncTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	sentAt := time.Now()
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		t.clock.adjustOffset(date, sentAt, time.Now())
	}
	return response, nil
}
