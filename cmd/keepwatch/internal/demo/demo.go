// Package demo runs a real broker with simulated devices, some of which fall silent.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"time"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/broker"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/logging"
	"github.com/keepwatch/keepwatch/internal/simdevice"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

const (
	keepalive     = 6 * time.Second
	scriptTimeout = time.Minute // the script needs 11 s
)

// cast lists the devices, and how the session of each must end.
var cast = []struct {
	id       string
	protocol storage.Protocol
	want     storage.EndReason
}{
	{"thermostat", storage.MQTT311, storage.EndShutdown},
	{"valve", storage.MQTT5, storage.EndShutdown},
	{"meter", storage.MQTT311, storage.EndShutdown},
	{"scanner", storage.MQTT5, storage.EndDisconnect},
	{"door", storage.MQTT311, storage.EndTimeout},
	{"tracker", storage.MQTT5, storage.EndTimeout},
	{"pump", storage.MQTT311, storage.EndTimeout},
}

// script says what the devices do besides pinging. It outlasts their
// timeout, so those that stay have had to earn it.
var script = []struct {
	at   time.Duration
	id   string
	does string
	do   func(*simdevice.Device) error
}{
	{1 * time.Second, "door", "falls silent", fallSilent},
	{1500 * time.Millisecond, "tracker", "publishes", publish},
	{1500 * time.Millisecond, "tracker", "falls silent", fallSilent},
	{2 * time.Second, "pump", "publishes", publish},
	{2 * time.Second, "pump", "falls silent", fallSilent},
	{4 * time.Second, "meter", "publishes", publish},
	{6 * time.Second, "scanner", "says goodbye", (*simdevice.Device).Disconnect},
	{8 * time.Second, "meter", "publishes", publish},
}

func fallSilent(d *simdevice.Device) error { d.FallSilent(); return nil }
func publish(d *simdevice.Device) error    { return d.Publish("demo/readings", "21.5") }

func startBroker(ctx context.Context, cfg *config.Config, stderr io.Writer) (*broker.Broker, error) {
	if err := refuseRealAudit(ctx, string(cfg.DB)); err != nil {
		return nil, err
	}
	return broker.Start(ctx, cfg, logging.New(stderr, cfg.Log))
}

// newConfig ignores variables and config files, which describe a real broker.
func newConfig(db, mqtt, http string) (*config.Config, error) {
	cfg, err := config.Load(config.Sources{Flags: map[string]string{"db": db, "node": broker.DemoName, "mqtt": mqtt, "http": http, "persistence": "none"}})
	if err != nil {
		return nil, err
	}
	cfg.Listeners[0].Name = broker.DemoName
	return cfg, nil
}

// Run plays a short script and narrates it on stdout. It fails unless the audit,
// in the SQLite file db, shows that exactly the silent devices timed out.
func Run(ctx context.Context, db string, stdout, stderr io.Writer) error {
	cfg, err := newConfig(db, anyPort, anyPort)
	if err != nil {
		return err
	}
	b, err := startBroker(ctx, cfg, stderr)
	if err != nil {
		return err
	}
	ln := b.Listeners()[0]
	n := narrator{out: log.New(stdout, "", 0), start: time.Now()}
	b.Hook().Subscribe(n.event)
	fmt.Fprintf(stdout, "A broker at %s, and %d devices that ping it every %s.\n\n", ln.Addr(), len(cast), keepalive)

	playing, cancel := context.WithTimeout(ctx, scriptTimeout)
	defer cancel() // ends the devices, after the broker has ended their sessions
	if err := errors.Join(play(playing, ln.Addr().String(), n), b.Stop()); err != nil {
		return err
	}
	return checkAudit(ctx, db)

}

// play returns when the script is over and the silent devices are gone.
func play(ctx context.Context, addr string, n narrator) error {
	devices := map[string]*simdevice.Device{}
	for _, f := range cast {
		d, err := simdevice.Connect(ctx, addr, simdevice.Options{ID: f.id, Protocol: f.protocol, Keepalive: keepalive})
		if err != nil {
			return err
		}
		devices[f.id] = d
	}
	start := time.Now()
	for _, step := range script {
		if err := await(ctx, time.After(step.at-time.Since(start))); err != nil {
			return err
		}
		n.say(step.id, step.does)
		if err := step.do(devices[step.id]); err != nil {
			return fmt.Errorf("%s %s: %w", step.id, step.does, err)
		}
	}
	for _, f := range cast {
		if f.want == storage.EndTimeout {
			if err := await(ctx, devices[f.id].Done()); err != nil {
				return fmt.Errorf("waiting for %s to be dropped: %w", f.id, err)
			}
		}
	}
	return nil
}

// checkAudit holds the audit's newest sessions against the fleet.
func checkAudit(ctx context.Context, db string) error {
	store, err := sqlite.OpenReadOnly(db)
	if err != nil {
		return err
	}
	defer store.Close()

	got := map[string]storage.EndReason{}
	for s, err := range store.Sessions(ctx, storage.SessionQuery{Page: storage.Page{Limit: len(cast)}}) {
		if err != nil {
			return err
		}
		got[s.ClientID] = s.EndReason
	}
	for _, f := range cast {
		if got[f.id] != f.want {
			return fmt.Errorf("the session of %s should have ended by %s, but the audit says %q", f.id, f.want, got[f.id])
		}
	}
	return nil
}

// refuseRealAudit allows only a new file, or one that holds demo sessions and
// no others.
func refuseRealAudit(ctx context.Context, db string) error {
	if _, err := os.Stat(db); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	store, err := sqlite.OpenReadOnly(db)
	if err != nil {
		return fmt.Errorf("%w; give the demo a new file with --db", err)
	}
	defer store.Close()

	onlyDemo, err := broker.HoldsOnlyDemos(ctx, store)
	if err != nil {
		return err
	}
	if !onlyDemo {
		return fmt.Errorf("%s is a real broker's audit; give the demo's fake devices a file of their own, such as --db demo.db", db)
	}
	return nil
}

// A narrator prints what happens, from any goroutine.
type narrator struct {
	out   *log.Logger
	start time.Time
}

func (n narrator) say(id, what string) {
	n.out.Printf("%5.1fs  %-10s  %s", time.Since(n.start).Seconds(), id, what)
}

func (n narrator) event(e plugin.Event) {
	switch e := e.(type) {
	case plugin.Connected:
		n.say(e.ClientID, fmt.Sprintf("connected with MQTT %s; may be silent for %s", e.Protocol, e.Timeout))
	case plugin.TimedOut:
		n.say(e.ClientID, fmt.Sprintf("TIMED OUT, %s after its last packet (%s)", e.Silence.Round(time.Millisecond), e.LastPacket))
	case plugin.Ended:
		if e.EndReason != storage.EndTimeout {
			n.say(e.ClientID, fmt.Sprintf("session ended by %s", e.EndReason))
		}
	}
}

func await[T any](ctx context.Context, c <-chan T) error {
	select {
	case <-c:
	case <-ctx.Done():
	}
	return ctx.Err()
}
