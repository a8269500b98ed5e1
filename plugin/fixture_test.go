package plugin

import (
	"cmp"
	"flag"
	"iter"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

func TestMain(m *testing.M) {
	if db := os.Getenv(childEnv); db != "" {
		childBroker(db, os.Args[1])
	}
	// The parallel tests wait for keepalives, and hardly use a processor.
	_ = flag.Set("test.parallel", "24")
	pgtest.Main(m)
}

type (
	hello  = mqtttest.Hello
	client = mqtttest.Client
)

var (
	quiet   = slog.New(slog.DiscardHandler)
	bare    = mqtttest.Bare
	message = mqtttest.Message
	ping    = bare(packets.Pingreq)
)

// The hook's documented times.
const (
	defaultWriteTimeout = 20 * time.Second
	handoverTimeout     = 5 * time.Second
	linger              = 200 * time.Millisecond
)

// setup describes a broker under test.
type setup struct {
	Options
	transport string // any of tcp, tls, ws, wss and unix; the default is in-memory pipes
	before    *neighbour
	after     *neighbour
	prepare   func(*mqtt.Server) // runs once the hooks above are added
}

// A broker is a real mochi with the hook, and on real sockets a real SQLite.
type broker struct {
	*Hook
	t           *testing.T
	server      *mqtt.Server
	kind        kind
	urls        []string // one for each transport
	url         string   // the first
	dialPipe    func() net.Conn
	close       func()
	unsubscribe func() // stops the record of events below

	mu     sync.Mutex
	events []Event
	byID   map[string][]Event
	conns  []net.Conn
}

func newBroker(t *testing.T, s setup) *broker {
	t.Helper()
	b := &broker{Hook: new(Hook), t: t, kind: kindOf(t), byID: map[string][]Event{}}
	b.server = mqtt.New(&mqtt.Options{Logger: quiet, InlineClient: true})
	s.Server = b.server
	if s.transport != "" && s.Store == nil {
		s.Store = openStore(t)
	}

	require.NoError(t, b.server.AddHook(cmp.Or(s.before, new(neighbour)), nil))
	require.NoError(t, b.server.AddHook(b.Hook, &s.Options))
	b.unsubscribe = b.Subscribe(b.note)
	require.NoError(t, b.server.AddHook(cmp.Or(s.after, new(neighbour)), nil))
	var err error
	b.urls, b.dialPipe, err = b.kind.listen(b.server, strings.Fields(s.transport), t.TempDir)
	require.NoError(t, err)
	if s.transport != "" {
		b.url = b.urls[0]
	}
	if s.prepare != nil {
		s.prepare(b.server)
	}
	require.NoError(t, b.server.Serve())

	b.close = sync.OnceFunc(func() {
		require.NoError(t, b.server.Close())
		require.NoError(t, b.Stop())
	})
	t.Cleanup(func() {
		// mochi's Close can deadlock with a client that is leaving by itself.
		b.dropAll()
		b.close()
		if s.transport == "" {
			time.Sleep(time.Minute) // for the bubble to empty
		}
	})
	return b
}

func openStore(t testing.TB) *storage.Store {
	store, err := sqlite.Open(filepath.Join(t.TempDir(), "keepwatch.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	deadline := time.Now().Add(mqtttest.Patience)
	for pause := 50 * time.Microsecond; !ok(); pause = min(2*pause, 20*time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
		time.Sleep(pause)
	}
}

func dial(t *testing.T, url string) (conn net.Conn) {
	eventually(t, "the listener is up", func() bool {
		conn, _ = mqtttest.Dial(url)
		return conn != nil
	})
	return conn
}

func (b *broker) dial() net.Conn {
	if b.url == "" {
		return b.pipe()
	}
	return b.track(dial(b.t, b.url))
}

func (b *broker) pipe() net.Conn {
	return b.track(b.dialPipe())
}

func (b *broker) track(conn net.Conn) net.Conn {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.conns = append(b.conns, conn)
	return conn
}

func (b *broker) dropAll() {
	b.mu.Lock()
	conns := b.conns
	b.conns = nil
	b.mu.Unlock()
	for _, conn := range conns {
		_ = conn.SetDeadline(time.Now())
		_ = conn.Close()
	}
	eventually(b.t, "all clients have left", func() bool { return b.connected() == 0 })
}

// stop is close for a broker on pipes, which no listener would close.
func (b *broker) stop() {
	require.NoError(b.t, b.Stop())
	b.close()
}

func (b *broker) connected() int64 { return atomic.LoadInt64(&b.server.Info.ClientsConnected) }

func (b *broker) connect(h hello) *client {
	b.t.Helper()
	return b.connectOn(b.dial(), h)
}

func (b *broker) connectOn(conn net.Conn, h hello) *client {
	b.t.Helper()
	c, err := mqtttest.Connect(conn, h)
	require.NoError(b.t, err)
	return c
}

// subscriber connects a client that is never timed out.
func (b *broker) subscriber(filter string, qos byte) *client {
	b.t.Helper()
	c := b.connect(hello{ID: "watching " + filter})
	require.NoError(b.t, c.Subscribe(filter, qos))
	require.NoError(b.t, c.Ping()) // mochi looks for retained messages after SUBACK
	return c
}

func (b *broker) note(e Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.events = append(b.events, e)
	var id string
	switch e := e.(type) {
	case Connected:
		id = e.ClientID
	case TimedOut:
		id = e.ClientID
	case Ended:
		id = e.ClientID
	}
	b.byID[id] = append(b.byID[id], e)
}

// story returns the events of one client id so far.
func (b *broker) story(id string) []Event {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.byID[id])
}

func only[E Event](events []Event) (kept []E) {
	for _, e := range events {
		if e, ok := e.(E); ok {
			kept = append(kept, e)
		}
	}
	return kept
}

// ended waits for the end of the first session of a client id.
func (b *broker) ended(id string) Ended {
	b.t.Helper()
	eventually(b.t, id+" has ended", func() bool { return len(only[Ended](b.story(id))) > 0 })
	return only[Ended](b.story(id))[0]
}

// requireOpen checks that a client's first session is still open.
func (b *broker) requireOpen(id string) {
	b.t.Helper()
	_, err := b.Session(id)
	require.NoError(b.t, err)
	require.Empty(b.t, only[Ended](b.story(id)))
}

// audited stops the broker and returns its rows, oldest first.
func (b *broker) audited() ([]storage.Session, []storage.Timeout) {
	b.t.Helper()
	b.dropAll()
	b.close()
	store := b.opts.Store
	return rows(b.t, store.Sessions(b.t.Context(), storage.SessionQuery{})),
		rows(b.t, store.Timeouts(b.t.Context(), storage.TimeoutQuery{}))
}

func rows[T any](t *testing.T, newestFirst iter.Seq2[T, error]) (all []T) {
	t.Helper()
	for row, err := range newestFirst {
		require.NoError(t, err)
		all = append(all, row)
	}
	slices.Reverse(all)
	return all
}

// requireMessages checks that a subscriber gets these payloads and no others.
func (b *broker) requireMessages(sub *client, topic string, want ...string) {
	b.t.Helper()
	var got []string
	for range len(want) + 1 {
		if len(got) == len(want) {
			require.NoError(b.t, b.server.Publish(topic, []byte("no more"), false, 0))
		}
		pk, err := sub.Receive()
		require.NoError(b.t, err, "after %q", got)
		got = append(got, string(pk.Payload))
	}
	require.Equal(b.t, append(want, "no more"), got)
}

// requireGoodbye checks how a connection ends: for MQTT 5 with a DISCONNECT,
// and for older clients with nothing.
func requireGoodbye(t *testing.T, c *client, version byte, code packets.Code) {
	t.Helper()
	rest, err := c.Rest(mqtttest.Patience)
	require.NoError(t, err)
	if version < 5 {
		require.Empty(t, rest)
		return
	}
	require.Len(t, rest, 1)
	require.Equal(t, packets.Disconnect, rest[0].FixedHeader.Type)
	require.Equal(t, code.Code, rest[0].ReasonCode)
}

// keepSending sends pk at intervals until the connection or the test ends.
func keepSending(t *testing.T, c *client, every time.Duration, pk packets.Packet) (stop func()) {
	quit := make(chan struct{})
	stop = sync.OnceFunc(func() { close(quit) })
	t.Cleanup(stop)
	go func() {
		for c.Send(pk) == nil {
			select {
			case <-quit:
				return
			case <-time.After(every):
			}
		}
	}()
	return stop
}

// A neighbour is one of the embedder's own hooks. It lets everyone in but user
// "intruder", allows every topic that does not end in "denied", and can be made slow anywhere.
type neighbour struct {
	mqtt.HookBase
	on       func(call byte, cl *mqtt.Client, pk packets.Packet)
	abstains bool // from the ACL, which leaves it to later hooks
}

func (n *neighbour) Provides(call byte) bool {
	return call == mqtt.OnConnectAuthenticate || call == mqtt.OnACLCheck || n.on != nil && call < mqtt.StoredClients
}

func (n *neighbour) OnConnectAuthenticate(cl *mqtt.Client, _ packets.Packet) bool {
	return string(cl.Properties.Username) != "intruder"
}

func (n *neighbour) OnACLCheck(_ *mqtt.Client, topic string, _ bool) bool {
	return !n.abstains && !strings.HasSuffix(topic, "denied")
}

func (n *neighbour) OnSessionEstablish(cl *mqtt.Client, pk packets.Packet) {
	n.on(mqtt.OnSessionEstablish, cl, pk)
}

func (n *neighbour) OnSessionEstablished(cl *mqtt.Client, pk packets.Packet) {
	n.on(mqtt.OnSessionEstablished, cl, pk)
}

func (n *neighbour) OnPacketRead(cl *mqtt.Client, pk packets.Packet) (packets.Packet, error) {
	n.on(mqtt.OnPacketRead, cl, pk)
	return pk, nil
}

func (n *neighbour) OnPublish(cl *mqtt.Client, pk packets.Packet) (packets.Packet, error) {
	n.on(mqtt.OnPublish, cl, pk)
	return pk, nil
}

func (n *neighbour) OnWill(cl *mqtt.Client, will mqtt.Will) (mqtt.Will, error) {
	n.on(mqtt.OnWill, cl, packets.Packet{})
	return will, nil
}

func (n *neighbour) OnDisconnect(cl *mqtt.Client, _ error, _ bool) {
	n.on(mqtt.OnDisconnect, cl, packets.Packet{})
}

// slowOn returns a neighbour that takes d over publishes to "slow" at one call.
func slowOn(at byte, d time.Duration) *neighbour {
	return &neighbour{on: func(call byte, _ *mqtt.Client, pk packets.Packet) {
		if call == at && pk.TopicName == "slow" {
			time.Sleep(d)
		}
	}}
}

func expiresAfter(seconds uint32) packets.Properties {
	return packets.Properties{SessionExpiryInterval: seconds, SessionExpiryIntervalFlag: true}
}
