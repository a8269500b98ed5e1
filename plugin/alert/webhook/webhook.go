// Package webhook posts alerts as JSON, and signs them as Standard Webhooks.
package webhook

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/plugin/alert/internal/post"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	// maxDevices keeps a body under the megabyte that many servers allow.
	maxDevices = 10_000

	minKeyBytes = 16
)

// ErrSecret is returned by [New] for a secret that cannot be used.
var ErrSecret = errors.New("want whsec_ and at least 16 random bytes in base64, as from: echo whsec_$(openssl rand -base64 32)")

// A Receiver posts each message to one URL.
type Receiver struct {
	url *url.URL
	key []byte // nil if messages are not signed
}

// New returns a receiver that signs with secret, unless that is empty. A user name and
// password in the URL are sent as basic authentication.
func New(rawURL, secret string) (*Receiver, error) {
	u, err := post.ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	r := &Receiver{url: u}
	if secret != "" {
		r.key, err = base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
		if err != nil || len(r.key) < minKeyBytes {
			return nil, ErrSecret
		}
	}
	return r, nil
}

// Name returns "webhook".
func (*Receiver) Name() string { return "webhook" }

// A Body is what is posted.
type Body struct {
	Type      string    `json:"type"`      // alert.firing or alert.resolved
	Timestamp time.Time `json:"timestamp"` // when that happened
	Data      Data      `json:"data"`
}

// Data is the alert in a [Body].
type Data struct {
	ID         int64             `json:"id"`
	Name       string            `json:"name"`
	Kind       storage.AlertKind `json:"kind"`
	Group      string            `json:"group"`
	ClientID   string            `json:"client_id"`
	Devices    []string          `json:"devices"` // the first 10,000
	Count      int               `json:"count"`   // of all its devices
	Text       string            `json:"text"`    // ends with any Link
	Link       string            `json:"link,omitzero"`
	Since      time.Time         `json:"since,omitzero"`
	FiredAt    time.Time         `json:"fired_at"`
	ResolvedAt time.Time         `json:"resolved_at,omitzero"`
}

// Send posts a message. Any status but 2xx is an error.
func (r *Receiver) Send(ctx context.Context, a storage.Alert) error {
	body, err := json.Marshal(bodyOf(a))
	if err != nil {
		return err
	}
	id, now := fmt.Sprintf("%d-%s", a.ID, a.Event()), strconv.FormatInt(time.Now().Unix(), 10)
	header := http.Header{"Webhook-Id": {id}, "Webhook-Timestamp": {now}}
	if r.key != nil {
		mac := hmac.New(sha256.New, r.key)
		mac.Write([]byte(id + "." + now + "."))
		mac.Write(body)
		header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	return post.JSON(ctx, r.url, body, header)
}

func bodyOf(a storage.Alert) Body {
	// As the audit has them, so that a message reads the same after a restart.
	utc := func(t time.Time) time.Time { return t.Truncate(time.Millisecond).UTC() }
	return Body{Type: "alert." + string(a.Event()), Timestamp: utc(a.EventAt()), Data: Data{
		ID: a.ID, Name: a.Name, Kind: a.Kind, Group: a.Group, ClientID: a.ClientID,
		Devices: append([]string{}, a.Devices[:min(len(a.Devices), maxDevices)]...), Count: len(a.Devices),
		Text: strings.TrimSpace(a.Message() + "\n" + a.Link), Link: a.Link,
		Since: utc(a.Since), FiredAt: utc(a.FiredAt), ResolvedAt: utc(a.ResolvedAt),
	}}
}
