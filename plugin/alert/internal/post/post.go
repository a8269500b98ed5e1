// Package post makes the HTTP requests of receivers. It follows no redirect, and its
// errors hold nothing of the URL or of the answer's text, since either may be a secret.
package post

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/plugin/alert/internal/outbox"
)

// MaxAnswer is how much of an answer is read.
const MaxAnswer = 64 << 10

var client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// ParseURL accepts an absolute http or https URL.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("want a URL that starts with https:// or http://")
	}
	return u, nil
}

// JSON posts a body, with any further headers.
func JSON(ctx context.Context, to *url.URL, body []byte, header http.Header) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, to.String(), bytes.NewReader(body))
	if err != nil {
		return Cause(err)
	}
	if header != nil {
		req.Header = header
	}
	req.Header.Set("Content-Type", "application/json")
	return do(req)
}

// Get calls a URL.
func Get(ctx context.Context, to *url.URL) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, to.String(), nil)
	if err != nil {
		return Cause(err)
	}
	return do(req)
}

func do(req *http.Request) error {
	req.Header.Set("User-Agent", "keepwatch")
	res, err := client.Do(req)
	if err != nil {
		return Cause(err)
	}
	defer res.Body.Close()
	_, _ = io.CopyN(io.Discard, res.Body, MaxAnswer) // so that the connection can be used again
	return Check(res)
}

// Check returns an error unless the status is one of success.
func Check(res *http.Response) error {
	status := strings.TrimSpace(fmt.Sprint(res.StatusCode, " ", http.StatusText(res.StatusCode)))
	switch res.StatusCode / 100 {
	case 2:
		return nil
	case 3:
		return fmt.Errorf("answered %s, and redirects are not followed: give the final URL", status)
	}
	err := fmt.Errorf("answered %s", status)
	if wait := retryAfter(res.Header.Get("Retry-After")); wait > 0 {
		return &outbox.BusyError{Err: err, RetryAfter: wait}
	}
	return err
}

// retryAfter reads seconds or a date [RFC 9110, 10.2.3].
func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(header); err == nil {
		return time.Until(date)
	}
	return 0
}

// Cause returns why a request failed, without where it went.
func Cause(err error) error {
	if e, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("cannot look up the host: " + e.Err)
	}
	if e, ok := errors.AsType[*net.OpError](err); ok {
		return e.Err
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	// Package http quotes what it cannot parse, and a server may have echoed the request.
	text, _, _ := strings.Cut(err.Error(), ` "`)
	if text != err.Error() {
		return errors.New(text)
	}
	return err
}
