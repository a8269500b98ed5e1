package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/internal/simdevice"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

const (
	demoName      = "demo" // its node and its listener, by which its rows are known
	demoKeepalive = 6 * time.Second
	demoDeadline  = 15 * time.Second // the script needs 11 s
)

// demoFleet lists the devices, and how the session of each must end.
var demoFleet = []struct {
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

// demoScript says what the devices do besides pinging. It outlasts their
// timeout, so those that stay have had to earn it.
var demoScript = []struct {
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

func demoCommand() *cobra.Command {
	var (
		db   string
		keep bool
	)
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a real broker drop the devices that fall silent",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch parsed, err := config.ParseDatabase(db); {
			case err != nil || parsed.Shared():
				return errors.New("the demo takes only a SQLite file, so that its fake devices stay out of a shared audit; try --db demo.db")
			case keep:
				return keepDemo(cmd, db)
			case cmd.Flags().Changed("mqtt") || cmd.Flags().Changed("http"):
				return errors.New("--mqtt and --http go with --keep")
			}
			return demo(cmd, db)
		},
	}
	// Variables and config files are left out: they name a real broker's audit.
	cmd.Flags().StringVar(&db, "db", defaultDB, "the demo's SQLite `FILE`")
	cmd.Flags().BoolVar(&keep, "keep", false, "run a larger fleet and the dashboard until interrupted")
	cmd.Flags().String("mqtt", "", "with --keep, MQTT's `HOST:PORT` (default: "+config.DefaultMQTT+", or else a free port)")
	cmd.Flags().String("http", "", "with --keep, the dashboard's `HOST:PORT` (default: "+config.DefaultHTTP+", or else a free port)")
	return cmd
}

func startDemoBroker(cmd *cobra.Command, db, mqtt, http string, rules config.Rules) (*broker, error) {
	if err := refuseRealAudit(cmd.Context(), db); err != nil {
		return nil, err
	}
	cfg, err := config.Load(config.Sources{Flags: map[string]string{"db": db, "node": demoName, "mqtt": mqtt, "http": http, "persistence": "none"}})
	if err != nil {
		return nil, err
	}
	cfg.Listeners[0].Name, cfg.Rules = demoName, rules
	return startBroker(cmd.Context(), cfg, newLogs(cmd.ErrOrStderr(), cfg.Log))
}

func demo(cmd *cobra.Command, db string) error {
	b, err := startDemoBroker(cmd, db, anyPort, anyPort, nil)
	if err != nil {
		return err
	}
	ln := b.listeners[0]
	n := narrator{out: log.New(cmd.OutOrStdout(), "", 0), start: time.Now()}
	b.hook.Subscribe(n.event)
	cmd.Printf("A broker at %s, and %d devices that ping it every %s.\n\n", ln.Addr(), len(demoFleet), demoKeepalive)

	ctx, cancel := context.WithTimeout(cmd.Context(), demoDeadline)
	defer cancel() // ends the devices, after the broker has ended their sessions
	if err := errors.Join(playDemo(ctx, ln.Addr().String(), n), b.stop()); err != nil {
		return err
	}
	if err := checkDemo(cmd.Context(), db); err != nil {
		return err
	}

	cmd.Printf(`
Exactly the silent devices were dropped, and the audit says why. Try:

  %[1]s timeouts%[2]s
  %[1]s sessions%[2]s
  %[1]s why door%[2]s
  sqlite3 -box %[3]s 'select * from timeouts'
  sqlite3 -box %[3]s 'select end_reason, count(*) from session_leases group by 1'
  %[1]s demo --keep%[2]s
`, shellQuote(os.Args[0]), dbArgument(db), shellQuote(db))
	return nil
}

// dbArgument returns what a suggested command needs in order to find db.
func dbArgument(db string) string {
	if db == defaultDB {
		return ""
	}
	return " --db " + shellQuote(db)
}

// playDemo returns when the script is over and the silent devices are gone.
func playDemo(ctx context.Context, addr string, n narrator) error {
	devices := map[string]*simdevice.Device{}
	for _, f := range demoFleet {
		d, err := simdevice.Connect(ctx, addr, simdevice.Options{ID: f.id, Protocol: f.protocol, Keepalive: demoKeepalive})
		if err != nil {
			return err
		}
		devices[f.id] = d
	}
	start := time.Now()
	for _, step := range demoScript {
		if err := await(ctx, time.After(step.at-time.Since(start))); err != nil {
			return err
		}
		n.say(step.id, step.does)
		if err := step.do(devices[step.id]); err != nil {
			return fmt.Errorf("%s %s: %w", step.id, step.does, err)
		}
	}
	for _, f := range demoFleet {
		if f.want == storage.EndTimeout {
			if err := await(ctx, devices[f.id].Done()); err != nil {
				return fmt.Errorf("waiting for %s to be dropped: %w", f.id, err)
			}
		}
	}
	return nil
}

func await[T any](ctx context.Context, c <-chan T) error {
	select {
	case <-c:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// checkDemo holds the audit's newest sessions against the fleet.
func checkDemo(ctx context.Context, db string) error {
	store, err := sqlite.OpenReadOnly(db)
	if err != nil {
		return err
	}
	defer store.Close()

	got := map[string]storage.EndReason{}
	for s, err := range store.Sessions(ctx, storage.SessionQuery{Page: storage.Page{Limit: len(demoFleet)}}) {
		if err != nil {
			return err
		}
		got[s.ClientID] = s.EndReason
	}
	for _, f := range demoFleet {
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

	onlyDemo := false
	for s, err := range store.Sessions(ctx, storage.SessionQuery{}) {
		if err != nil {
			return err
		}
		if onlyDemo = s.Listener == demoName; !onlyDemo {
			break
		}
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

var shellWord = regexp.MustCompile(`^[\w./-]+$`)

func shellQuote(s string) string {
	if shellWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
