package webhook

import (
	"context"
	"net/url"

	"github.com/keepwatch/keepwatch/plugin/alert/internal/post"
)

// A Heartbeat is a URL whose owner raises the alarm when the calls to it stop.
type Heartbeat struct{ url *url.URL }

// NewHeartbeat returns the heartbeat at an http or https URL.
func NewHeartbeat(rawURL string) (*Heartbeat, error) {
	u, err := post.ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	return &Heartbeat{u}, nil
}

// Ping calls the URL with GET.
func (h *Heartbeat) Ping(ctx context.Context) error { return post.Get(ctx, h.url) }
