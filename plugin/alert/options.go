package alert

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/feed"
	"github.com/keepwatch/keepwatch/storage"
)

// An Alert is a problem that has lasted long enough to tell someone.
type Alert = storage.Alert

// Kind says what is wrong. The kinds are storage.AlertOffline and those beside it.
type Kind = storage.AlertKind

// A Receiver is where the alerts of an [Entry] go.
type Receiver interface {
	// Name tells it from the entry's other receivers, also across restarts.
	Name() string
	// Send tells of an alert that has fired or been resolved. After an error it is called
	// again, and after a crash it may be. It must return once ctx is done.
	Send(ctx context.Context, a Alert) error
}

// Func makes a function a [Receiver], whose name is "func".
type Func func(ctx context.Context, a Alert) error

// Name returns "func".
func (Func) Name() string { return "func" }

// Send calls f.
func (f Func) Send(ctx context.Context, a Alert) error { return f(ctx, a) }

// A Pinger is told that all is well.
type Pinger interface {
	Ping(ctx context.Context) error
}

// Values of [Entry.For].
const (
	DefaultFor = 2 * time.Minute
	AtOnce     = time.Nanosecond
)

// An Entry says which problems are told, and to whom. It takes a device that matches
// all of Groups, ClientID and Labels, as far as they are set.
type Entry struct {
	// Name tells the entry from the others, also across restarts. It is required.
	Name string

	Kinds    []Kind            // the default is [DefaultKinds], less broker if it takes only some devices
	Groups   []string          // patterns, in which * is any run of characters; one must match
	ClientID string            // a pattern
	Labels   map[string]string // a pattern for each of some labels of the inventory

	// For is the hold-down: what recovers sooner is never told. The default is [DefaultFor].
	For time.Duration

	// Receivers each get every alert, at their own pace. With none, the alerts are still
	// in the audit, among the hook's events and on [Topic].
	Receivers []Receiver
}

// Topic is followed in an alert's MQTT topic by its id.
const Topic = feed.AlertTopic

// DefaultKinds returns the kinds that are worth waking for. It leaves out never_seen,
// which is the state of every device that has yet to be installed.
func DefaultKinds() []Kind {
	return slices.DeleteFunc(storage.AlertKinds(), func(k Kind) bool { return k == storage.AlertNeverSeen })
}

// Options configure an [Alerter].
type Options struct {
	Entries []Entry

	// Heartbeat is pinged regularly while [Alerter.Well] finds nothing wrong, so that
	// someone notices when the broker itself is gone.
	Heartbeat Pinger
	// HeartbeatEvery is how often. The default is a minute.
	HeartbeatEvery time.Duration

	// DashboardURL is where people reach the dashboard. If it is set, alerts link to it.
	DashboardURL string
	// Location is the time zone of the times in texts. The default is the local one.
	Location *time.Location

	// [Alerter.Reload] does not change these two.

	// Persistence says why MQTT state cannot be saved, as persist.Store.Err does.
	Persistence func() error
	// Logger defaults to the hook's.
	Logger *slog.Logger
}

// Validate returns an error that names the first thing that is wrong with o.
func (o Options) Validate() error {
	if o.DashboardURL != "" {
		u, err := url.Parse(o.DashboardURL)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
			return errors.New("the dashboard's address must be like https://keepwatch.example.com, with no login, ? or #")
		}
	}
	if o.HeartbeatEvery < 0 {
		return fmt.Errorf("the time between heartbeats is %v, want more than 0", o.HeartbeatEvery)
	}
	for i, e := range o.Entries {
		if e.Name == "" {
			return fmt.Errorf("alert entry %d has no name", i+1)
		}
		if slices.ContainsFunc(o.Entries[:i], func(other Entry) bool { return other.Name == e.Name }) {
			return fmt.Errorf("two alert entries are named %q: give each its own name", e.Name)
		}
		if err := e.validate(); err != nil {
			return fmt.Errorf("alert entry %q: %w", e.Name, err)
		}
	}
	return nil
}

func (e Entry) validate() error {
	for _, kind := range e.Kinds {
		if !slices.Contains(storage.AlertKinds(), kind) {
			return fmt.Errorf("%q is not a kind of alert, want one of %v", kind, storage.AlertKinds())
		}
	}
	for i, r := range e.Receivers {
		if r == nil {
			return errors.New("a receiver is nil")
		}
		if slices.ContainsFunc(e.Receivers[:i], func(other Receiver) bool { return other.Name() == r.Name() }) {
			return fmt.Errorf("two receivers are named %q", r.Name())
		}
	}
	switch {
	case e.For < 0:
		return fmt.Errorf("the hold-down is %v, want 0 or more", e.For)
	case slices.Contains(e.Groups, ""):
		return errors.New("a group is empty")
	}
	return nil
}
