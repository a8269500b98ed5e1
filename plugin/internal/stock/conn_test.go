package stock

import (
	"io"
	"log/slog"
	"math"
	"net"
	"slices"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
)

var (
	connack  = []byte{0x20, 2, 0, 0}
	publish  = []byte{0x30, 3, 0, 1, 'a'}
	pingresp = []byte{0xD0, 0}
)

// wrapPipe returns an adapted connection, and its peer's end.
func wrapPipe(t *testing.T) (*Conn, net.Conn) {
	log := slog.New(slog.DiscardHandler)
	server, line := mqtt.New(&mqtt.Options{Logger: log}), timeline.New(nil, log)
	t.Cleanup(line.Wheel.Close)
	near, far := net.Pipe()
	c := Install(server, line.Wheel).Wrap(server.NewClient(near, "pipe", "d", false))
	return c, far
}

func TestNothingOvertakesConnack(t *testing.T) {
	c, peer := wrapPipe(t)
	_, _ = c.Write(publish)
	_, _ = c.Write(slices.Concat(publish, connack, pingresp))
	want := slices.Concat(connack, publish, publish, pingresp)
	got := make([]byte, len(want))
	_, err := io.ReadFull(peer, got)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

// This runs in real time, since a goroutine that waits for a mutex stops a fake clock.
func TestWriteThatBlocksAfterAllIsTheClientsSilence(t *testing.T) {
	c, peer := wrapPipe(t)
	c.out.room = math.MaxInt
	assert.Zero(t, c.Silence(time.Hour), "the broker is busy with CONNECT")

	written := make(chan struct{})
	go func() {
		_, _ = c.Write(connack)
		close(written)
	}()
	_, err := peer.Read(make([]byte, 1)) // and no more
	require.NoError(t, err)
	assert.Equal(t, time.Hour, c.Silence(time.Hour))
	c.End(packets.ErrKeepAliveTimeout)
	<-written
}
