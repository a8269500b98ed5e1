package notify

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net/http"

	"github.com/nicholas-fedor/shoutrrr/pkg/services/chat/telegram"
	"github.com/nicholas-fedor/shoutrrr/pkg/services/email/smtp"
	"github.com/nicholas-fedor/shoutrrr/pkg/services/push/ntfy"
	"github.com/nicholas-fedor/shoutrrr/pkg/types"

	"github.com/keepwatch/keepwatch/plugin/alert/internal/outbox"
	"github.com/keepwatch/keepwatch/plugin/alert/internal/post"
)

// GuardDefaultTransport wraps [http.DefaultTransport], through which most of shoutrrr's
// services send, and which they offer no way to replace. From then on, for the whole
// program, any answer but 2xx that comes through it is an error, so that no redirect is
// followed, and a request has 10 s and 64 KiB for its answer. Give the program's other
// clients a transport of their own, and call this before it starts any goroutine.
//
// Mail, ntfy, Telegram, Gotify and Mattermost do not need it.
func GuardDefaultTransport() {
	if !guarded() {
		http.DefaultTransport = guard{http.DefaultTransport}
	}
}

func guarded() bool {
	_, ok := http.DefaultTransport.(guard)
	return ok
}

type hasClient interface{ GetHTTPClient() *http.Client }

func needsGuard(service types.Service) bool {
	switch service.(type) {
	case *smtp.Service, *telegram.Service, *ntfy.Service, hasClient:
		return false
	}
	return true
}

// guardOwnClient is for the services that do not use the default transport.
func guardOwnClient(service types.Service) {
	switch s := service.(type) {
	case *ntfy.Service:
		s.SetHTTPClient(&http.Client{Transport: guard{&http.Transport{
			Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true,
			TLSClientConfig: &tls.Config{InsecureSkipVerify: s.Config.DisableTLSVerification}, //nolint:gosec // as the URL says
		}}})
	case hasClient:
		client := s.GetHTTPClient()
		client.Transport = guard{cmp.Or(client.Transport, http.DefaultTransport)}
	}
}

// A guard returns only successes, which it has read in full.
type guard struct{ next http.RoundTripper }

func (g guard) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), outbox.SendTimeout)
	defer cancel()
	res, err := g.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	if err := post.Check(res); err != nil {
		return nil, err
	}
	body, _ := io.ReadAll(io.LimitReader(res.Body, post.MaxAnswer)) // the status has said that it arrived
	res.Body = io.NopCloser(bytes.NewReader(body))
	return res, nil
}
