package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var (
	quiet   = slog.New(slog.DiscardHandler)
	errAway = errors.New("away")
)

// A fake is a receiver that answers as it is told to.
type fake struct {
	name string

	mu     sync.Mutex
	answer func(context.Context, storage.Alert) error // nil takes everything
	tries  []time.Time
	taken  []storage.Alert
}

func away() *fake {
	return &fake{name: "webhook", answer: func(context.Context, storage.Alert) error { return errAway }}
}

func working() *fake { return &fake{name: "webhook"} }

func (f *fake) Name() string { return f.name }

func (f *fake) Send(ctx context.Context, a storage.Alert) error {
	f.mu.Lock()
	f.tries = append(f.tries, time.Now())
	answer := f.answer
	f.mu.Unlock()
	if answer != nil {
		if err := answer(ctx, a); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.taken = append(f.taken, a)
	return nil
}

func (f *fake) comeBack() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answer = nil
}

// got returns what it has taken, as in "a firing".
func (f *fake) got() (messages []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, a := range f.taken {
		messages = append(messages, fmt.Sprint(a.ClientID, " ", a.Event()))
	}
	return messages
}

func (f *fake) attempts() []time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.tries)
}

func about(id string) storage.Alert {
	return storage.Alert{Name: "on-call", Kind: storage.AlertOffline, ClientID: id, Devices: []string{id}, Key: "k/" + id, Text: id + " is away"}
}

func onCall(receivers ...Receiver) map[string][]Receiver {
	return map[string][]Receiver{"on-call": receivers}
}

func newOutbox(t testing.TB, run *storage.Run, receivers ...Receiver) *Outbox {
	o := New(Config{Run: run, Log: quiet})
	t.Cleanup(o.Close)
	o.SetReceivers(onCall(receivers...))
	return o
}

// leading returns the sender, and the alerts that it has found open.
func leading(t testing.TB, run *storage.Run, receivers ...Receiver) (*Outbox, []storage.Alert) {
	o := newOutbox(t, run, receivers...)
	_, open, err := o.Lead(t.Context())
	require.NoError(t, err)
	return o, open
}

func startRun(t testing.TB, store *storage.Store, node string) *storage.Run {
	run, err := store.StartRun(t.Context(), storage.RunOptions{Node: node, Logger: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { crash(run) })
	return run
}

func crash(run *storage.Run) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = run.Stop(ctx)
}

// recorded returns the audit's deliveries, as in "a firing delivered", newest alert first.
func recorded(t testing.TB, store *storage.Store) (rows []string) {
	for a, err := range store.Alerts(t.Context(), storage.AlertQuery{}) {
		require.NoError(t, err)
		for _, d := range a.Deliveries {
			rows = append(rows, fmt.Sprint(a.ClientID, " ", d.Event, " ", d.State))
		}
	}
	return rows
}

// await waits in real time until get returns want.
func await(t testing.TB, get func() []string, want ...string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !slices.Equal(get(), want); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			require.Equal(t, want, get())
		}
	}
}
