package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// A Client acts on a running broker. If the broker refuses, the error is an
// [*Error], which matches plugin.ErrNotConnected and its like.
type Client struct {
	URL   string       // of the server, such as "http://127.0.0.1:8183"
	Token string       // the secret, if the broker has tokens
	HTTP  *http.Client // the default is http.DefaultClient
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
	ms := timeout.Milliseconds()
	if rest := timeout % time.Millisecond; rest != 0 {
		ms += int64(cmp.Compare(rest, 0))
	}
	return c.post(ctx, "set-timeout", timeoutChange{target{clientID}, &ms}, nil)
}

// post sends body to a route, and decodes the result into answer unless that is nil.
func (c Client) post(ctx context.Context, route string, body, answer any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimRight(c.URL, "/")+Prefix+route, bytes.NewReader(data))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	resp, err := cmp.Or(c.HTTP, http.DefaultClient).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()

	var failure errorBody
	switch in := json.NewDecoder(io.LimitReader(resp.Body, maxPageBytes)); {
	case answer == nil && resp.StatusCode == http.StatusNoContent:
		return nil
	case answer != nil && resp.StatusCode == http.StatusOK:
		return in.Decode(answer)
	case in.Decode(&failure) != nil || failure.Error == nil:
		return fmt.Errorf("%s answered with status %d, and not as keepwatch does; check the address", req.URL.Redacted(), resp.StatusCode)
	}
	failure.Error.Status = resp.StatusCode
	return failure.Error
}
