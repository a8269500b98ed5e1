package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/internal/lockwire"
)

// maxAnswerBytes leaves room for the item that takes a page past its size.
const maxAnswerBytes = 128 * maxPageBytes

// defaultHTTP keeps a connection for each of many callers. http.DefaultClient
// keeps two, and would dial for most of their requests.
var defaultHTTP = &http.Client{Transport: &http.Transport{
	Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Minute,
}}

// A Client acts on a running broker. If the broker refuses, the error is an
// [*Error], which matches plugin.ErrNotConnected, lock.ErrLost and their like.
type Client struct {
	URL   string       // of the server, such as "http://127.0.0.1:8183"
	Token string       // the secret, if the broker has tokens
	HTTP  *http.Client // optional; its Timeout must outlast any wait for a lock
}

// Kick ends a client's session.
func (c Client) Kick(ctx context.Context, clientID string) error {
	return c.post(ctx, "kick", target{clientID}, nil)
}

// Forget takes a device that is not connected out of presence.
func (c Client) Forget(ctx context.Context, clientID string) error {
	return c.post(ctx, "forget", target{clientID}, nil)
}

// SetTimeout changes the silence that ends a client's session; 0 is unlimited.
// It is rounded up to a millisecond.
func (c Client) SetTimeout(ctx context.Context, clientID string, timeout time.Duration) error {
	return c.post(ctx, "set-timeout", timeoutChange{target{clientID}, new(int64(millis(timeout)))}, nil)
}

// millis rounds away from zero.
func millis(d time.Duration) lockwire.Millis {
	return lockwire.Millis(d.Milliseconds()) + lockwire.Millis(cmp.Compare(d%time.Millisecond, 0))
}

// post sends body to a route as JSON.
func (c Client) post(ctx context.Context, route string, body, answer any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return c.do(ctx, http.MethodPost, route, bytes.NewReader(data), answer)
}

// do decodes a route's result into answer, unless that is nil. If the connection
// fails, the error is a [*url.Error].
func (c Client) do(ctx context.Context, method, route string, body io.Reader, answer any) error {
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(c.URL, "/")+Prefix+route, body)
	if err != nil {
		return err
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	resp, err := cmp.Or(c.HTTP, defaultHTTP).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	if err != nil {
		return &url.Error{Op: "read", URL: req.URL.Redacted(), Err: err}
	}

	var failure errorBody
	switch {
	case answer == nil && resp.StatusCode == http.StatusNoContent:
		return nil
	case answer != nil && resp.StatusCode == http.StatusOK && json.Unmarshal(data, answer) == nil:
		return nil
	case json.Unmarshal(data, &failure) != nil || failure.Error == nil:
		return fmt.Errorf("%s answered with status %d, and not as keepwatch does; check the address", req.URL.Redacted(), resp.StatusCode)
	}
	failure.Error.Status = resp.StatusCode
	return failure.Error
}
