package plugin

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin/listener"
)

// A kind is a kind of listener. Every test that starts a broker runs on each, as a
// subtest with the kind's name.
type kind struct {
	name string
	// listen returns an address for each transport, and a way to dial in memory.
	listen func(server *mqtt.Server, transports []string, tempDir func() string) (urls []string, dialPipe func() net.Conn, err error)
}

var kinds = []kind{
	{"stock", listenWithMochi},
	{"native", listenWithKeepwatch},
}

// kindOf returns the kind that a test runs on.
func kindOf(t *testing.T) kind {
	i := slices.IndexFunc(kinds, func(k kind) bool { return strings.Contains(t.Name(), "/"+k.name) })
	require.NotEqual(t, -1, i, "run the test with onBoth")
	return kinds[i]
}

func (b *broker) isStock() bool { return b.kind.name == "stock" }

// onBoth runs a test on each kind of listener.
func onBoth(t *testing.T, test func(t *testing.T)) {
	for _, k := range kinds {
		t.Run(k.name, test)
	}
}

// onBothInParallel is onBoth for a test that mostly waits.
func onBothInParallel(t *testing.T, test func(t *testing.T)) {
	t.Parallel()
	onBoth(t, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

// onEach runs a test on each transport of each kind, in parallel with other such tests.
func onEach(t *testing.T, test func(t *testing.T, transport string), extra ...string) {
	onBothInParallel(t, func(t *testing.T) {
		for _, transport := range append([]string{"tcp", "tls", "ws"}, extra...) {
			t.Run(transport, func(t *testing.T) {
				t.Parallel()
				test(t, transport)
			})
		}
	})
}

// onFakeClock runs a test on each kind, in a synctest bubble.
func onFakeClock(t *testing.T, test func(t *testing.T)) {
	onBoth(t, func(t *testing.T) { fakeclock.Test(t, test) })
}

// inBubble runs a test against a broker of each kind, on pipes and a fake clock.
func inBubble(t *testing.T, s setup, test func(t *testing.T, b *broker)) {
	onFakeClock(t, func(t *testing.T) { test(t, newBroker(t, s)) })
}

// inStockBubble is inBubble for what only mochi's own listeners need.
func inStockBubble(t *testing.T, s setup, test func(t *testing.T, b *broker)) {
	t.Run("stock", func(t *testing.T) {
		fakeclock.Test(t, func(t *testing.T) { test(t, newBroker(t, s)) })
	})
}

func listenWithKeepwatch(server *mqtt.Server, transports []string, tempDir func() string) (urls []string, dialPipe func() net.Conn, err error) {
	pipes := mqtttest.NewPipes()
	inMemory, err := listener.Over(listener.Config{ID: "pipe"}, pipes)
	if err != nil {
		return nil, nil, err
	}
	all := []*listener.Listener{inMemory}
	for _, transport := range transports {
		config := listener.Config{Address: "127.0.0.1:0", WebSocket: transport == "ws" || transport == "wss"}
		switch transport {
		case "tls", "wss":
			config.TLS = mqtttest.ServerTLS().Clone()
		case "unix":
			config.Unix, config.Address = true, filepath.Join(tempDir(), "s")
		}
		l, err := listener.Listen(config)
		if err != nil {
			return nil, nil, err
		}
		all, urls = append(all, l), append(urls, transport+"://"+l.Addr().String())
	}
	return urls, pipes.Dial, listener.Attach(server, listener.Limits{MaxClientIDLength: math.MaxUint16}, all...)
}

func listenWithMochi(server *mqtt.Server, transports []string, tempDir func() string) (urls []string, dialPipe func() net.Conn, err error) {
	for _, transport := range transports {
		url, err := addMochiListener(server, transport, tempDir)
		if err != nil {
			return nil, nil, err
		}
		urls = append(urls, url)
	}
	return urls, func() net.Conn {
		near, far := net.Pipe()
		go func() { _ = server.EstablishConnection("pipe", far) }()
		return near
	}, nil
}

var lastPort atomic.Int32

// addMochiListener adds one of mochi's own listeners, and returns its address.
func addMochiListener(server *mqtt.Server, transport string, tempDir func() string) (string, error) {
	config := listeners.Config{ID: transport, Address: "127.0.0.1:0"}
	if transport == "tls" || transport == "wss" {
		config.TLSConfig = mqtttest.ServerTLS().Clone()
	}
	var l listeners.Listener
	switch transport {
	case "unix":
		config.Address = filepath.Join(tempDir(), "s")
		l = listeners.NewUnixSock(config)
	case "ws", "wss":
		// This listener does not tell which port it got. One from below the
		// ephemeral range stays free between the look and the use.
		lastPort.CompareAndSwap(0, 10000+rand.Int32N(20000))
		for free := false; !free; {
			config.Address = fmt.Sprint("127.0.0.1:", lastPort.Add(1))
			if probe, err := net.Listen("tcp", config.Address); err == nil {
				free = probe.Close() == nil
			}
		}
		l = listeners.NewWebsocket(config)
	default:
		l = listeners.NewTCP(config)
	}
	err := server.AddListener(l)
	return transport + "://" + l.Address(), err
}
