// Package notify sends alerts to Slack, ntfy, Telegram, Teams, mail and the other
// services of shoutrrr, each of which is named by a URL.
package notify

import (
	"context"
	"errors"
	"fmt"
	"mime"
	"net/url"
	"slices"
	"strings"

	"github.com/nicholas-fedor/shoutrrr/pkg/router"
	"github.com/nicholas-fedor/shoutrrr/pkg/services/chat/telegram"
	"github.com/nicholas-fedor/shoutrrr/pkg/services/email/smtp"
	"github.com/nicholas-fedor/shoutrrr/pkg/types"

	"github.com/keepwatch/keepwatch/plugin/alert/internal/inert"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	// maxCalls bounds the calls that have not returned. shoutrrr takes no context, so one
	// that hangs can only be left behind.
	maxCalls = 16

	// maxText leaves room for the link in the shortest message of any service, Pushover's 1,024.
	maxText    = 800
	maxSubject = 100
)

// A Receiver sends to one service.
type Receiver struct {
	url   *url.URL
	idle  chan types.Service // the last one used, which may have had to log in
	calls chan struct{}      // a token for each that is under way
}

// New returns the receiver for a shoutrrr URL. It connects to nothing. Most services
// need [GuardDefaultTransport] first, and the error says so.
func New(rawURL string) (*Receiver, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, errors.New("want a URL such as ntfy://ntfy.sh/TOPIC, with any special characters in a password escaped")
	}
	r := &Receiver{url: u, idle: make(chan types.Service, 1), calls: make(chan struct{}, maxCalls)}
	var services router.ServiceRouter
	service, err := services.NewService(r.scheme())
	if err != nil || r.scheme() == "logger" {
		names := slices.DeleteFunc(services.ListServices(), func(name string) bool { return name == "logger" })
		return nil, fmt.Errorf("want a URL whose scheme is one of %s", strings.Join(slices.Sorted(slices.Values(names)), ", "))
	}
	if needsGuard(service) && !guarded() {
		return nil, fmt.Errorf("%s would follow redirects: call notify.GuardDefaultTransport first", r.scheme())
	}
	if r.scheme() != "matrix" { // which logs in as it is opened
		if _, err := r.open(); err != nil {
			return nil, fmt.Errorf("not a valid URL for %s: %w", r.scheme(), r.conceal(err))
		}
	}
	return r, nil
}

// Name returns the service's, such as "slack".
func (r *Receiver) Name() string { return r.scheme() }

func (r *Receiver) scheme() string {
	scheme, _, _ := strings.Cut(r.url.Scheme, "+")
	return scheme
}

// open does what the router's Locate does, but keeps the cause of an error.
func (r *Receiver) open() (_ types.Service, err error) {
	defer recoverInto(&err)
	service, err := new(router.ServiceRouter).NewService(r.scheme())
	if err != nil {
		return nil, err
	}
	u := new(*r.url)
	if u.Scheme != r.scheme() {
		custom, ok := service.(types.CustomURLService)
		if !ok {
			return nil, errors.New("it takes no + in its scheme")
		}
		if u, err = custom.GetConfigURLFromCustom(u); err != nil {
			return nil, err
		}
	}
	if err := service.Initialize(u, nil); err != nil {
		return nil, err
	}
	guardOwnClient(service)
	return service, nil
}

// Send sends the alert's text, followed by its link.
func (r *Receiver) Send(ctx context.Context, a storage.Alert) error {
	select {
	case r.calls <- struct{}{}:
	default:
		return fmt.Errorf("%d earlier attempts are still unanswered", maxCalls)
	}
	result := make(chan error, 1)
	go func() {
		err := r.send(ctx, a)
		<-r.calls
		result <- err
	}()
	select {
	case err := <-result:
		return r.conceal(err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *Receiver) send(ctx context.Context, a storage.Alert) (err error) {
	defer recoverInto(&err)
	var service types.Service
	select {
	case service = <-r.idle:
	default:
		if service, err = r.open(); err != nil {
			return err
		}
	}
	text := strings.TrimSpace(clip(inert.Text(a.Message()), maxText) + "\n" + inert.Link(a.Link))
	params := types.Params{}
	switch s := service.(type) {
	case *telegram.Service:
		return sendToTelegram(ctx, s.Config, text)
	case *smtp.Service:
		if s.Config.Subject == "" {
			firstLine, _, _ := strings.Cut(text, "\n")
			params["subject"] = mime.BEncoding.Encode("utf-8", clip(firstLine, maxSubject))
		}
	}
	if err := service.Send(text, &params); err != nil {
		return err
	}
	select {
	case r.idle <- service:
	default:
	}
	return nil
}

// recoverInto keeps a fault in one of shoutrrr's many services from ending the broker.
func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the service failed: %v", cause)
	}
}

// clip cuts s to a number of characters.
func clip(s string, most int) string {
	if runes := []rune(s); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return s
}
