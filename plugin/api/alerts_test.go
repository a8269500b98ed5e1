package api

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/alert"
)

// startAlerts has every device that is away told of at once.
func (f *fixture) startAlerts() {
	alerter, err := alert.Start(f.hook, alert.Options{Entries: []alert.Entry{{
		Name: "on-call", For: time.Millisecond,
		Receivers: []alert.Receiver{alert.Func(func(context.Context, alert.Alert) error { return nil })},
	}}})
	require.NoError(f.t, err)
	f.t.Cleanup(func() { alerter.Close() })
}

func TestAlertIsAnEventWhenItFiresAndWhenItIsResolved(t *testing.T) {
	t.Parallel()
	type told struct {
		ID         int64
		Kind       string
		ClientID   string     `json:"client_id"`
		ResolvedAt *time.Time `json:"resolved_at"`
	}
	f := newFixture(t)
	f.startAlerts()
	stream := f.subscribe("types=alert", Token{})
	next := func() (a told) {
		name, data := nextEvent(t, stream)
		require.Equal(t, "alert", name)
		require.NoError(t, json.Unmarshal([]byte(data), &a))
		return a
	}

	f.timeOut("a")
	fired := next()
	assert.Equal(t, told{ID: fired.ID, Kind: "offline", ClientID: "a"}, fired)
	f.connect("a")
	resolved := next()
	assert.Equal(t, fired.ID, resolved.ID)
	assert.NotNil(t, resolved.ResolvedAt)
}

func TestStatusSaysWhichReceiverFails(t *testing.T) {
	t.Parallel()
	status := alertsStatusOf(alert.Health{Sender: true, Receivers: []alert.ReceiverHealth{
		{Entry: "on-call", Receiver: "notify"},
		{Entry: "on-call", Receiver: "webhook", Pending: 2, FailingSince: time.Unix(0, 0), Error: "refused"},
	}})
	got, err := json.Marshal(status)
	require.NoError(t, err)
	assert.JSONEq(t, `{"sender": true, "heartbeat_error": null, "receivers": [
		{"name": "on-call", "receiver": "notify", "pending": 0, "failing_since": null, "error": null},
		{"name": "on-call", "receiver": "webhook", "pending": 2, "failing_since": "1970-01-01T00:00:00.000Z", "error": "refused"}
	]}`, string(got))
}
