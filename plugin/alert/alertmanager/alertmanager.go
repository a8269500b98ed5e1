// Package alertmanager hands alerts to Prometheus's Alertmanager, by its v2 API.
package alertmanager

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/plugin/alert/internal/inert"
	"github.com/keepwatch/keepwatch/plugin/alert/internal/post"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	apiPath = "/api/v2/alerts"

	// Alertmanager forgets its alerts when it restarts, and resolves one at its end. So
	// open alerts are repeated, with an end that is far enough off to outlast our own restart.
	repeatEvery = 30 * time.Second
	validFor    = 15 * time.Minute

	alertsPerRequest = 500
)

// A Receiver posts to one Alertmanager.
type Receiver struct{ url *url.URL }

// New takes the address of an Alertmanager, such as http://localhost:9093. A user name
// and password in it are sent as basic authentication.
func New(rawURL string) (*Receiver, error) {
	u, err := post.ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	u.Path, u.RawPath = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), apiPath)+apiPath, ""
	return &Receiver{u}, nil
}

// Name returns "alertmanager".
func (*Receiver) Name() string { return "alertmanager" }

// Send posts an alert that has fired or been resolved.
func (r *Receiver) Send(ctx context.Context, a storage.Alert) error {
	return r.Repeat(ctx, []storage.Alert{a})
}

// RepeatEvery says how often [Receiver.Repeat] is to be called.
func (*Receiver) RepeatEvery() time.Duration { return repeatEvery }

// Repeat posts alerts again, which keeps them firing.
func (r *Receiver) Repeat(ctx context.Context, alerts []storage.Alert) error {
	for some := range slices.Chunk(alerts, alertsPerRequest) {
		list := make([]postable, len(some))
		for i, a := range some {
			list[i] = postableOf(a)
		}
		body, err := json.Marshal(list)
		if err != nil {
			return err
		}
		if err := post.JSON(ctx, r.url, body, nil); err != nil {
			return err
		}
	}
	return nil
}

type postable struct {
	Labels       labels      `json:"labels"`
	Annotations  annotations `json:"annotations"`
	StartsAt     time.Time   `json:"startsAt"`
	EndsAt       time.Time   `json:"endsAt"`
	GeneratorURL string      `json:"generatorURL,omitzero"`
}

// The labels identify an alert, so none of them may change while it is open. Alertmanager's
// default templates put them into chat messages as they are.
type labels struct {
	AlertName string            `json:"alertname"`
	ID        string            `json:"alert_id"`
	Name      string            `json:"name"`
	Kind      storage.AlertKind `json:"kind"`
	Group     string            `json:"group,omitzero"`
	ClientID  string            `json:"client_id,omitzero"`
}

type annotations struct {
	Summary string `json:"summary"`
	Count   string `json:"count"`
}

func postableOf(a storage.Alert) postable {
	end := time.Now().Add(validFor)
	if a.Resolved() {
		end = a.ResolvedAt
	}
	start := a.FiredAt
	if start.After(end) { // the clock has stepped back, and Alertmanager would refuse that
		start = end
	}
	return postable{
		Labels: labels{
			AlertName: "keepwatch_" + string(a.Kind), ID: strconv.FormatInt(a.ID, 10),
			Name: a.Name, Kind: a.Kind, Group: a.Group, ClientID: inert.Text(a.ClientID),
		},
		Annotations: annotations{Summary: inert.Text(a.Message()), Count: strconv.Itoa(len(a.Devices))},
		StartsAt:    start.UTC(), EndsAt: end.UTC(), GeneratorURL: a.Link,
	}
}
