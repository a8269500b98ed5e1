package socket

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type framed struct{ net.Conn }

func (c framed) NetConn() net.Conn { return c.Conn }
func (framed) WebSocket()          {}

// metered returns a metered connection, and a way to have it receive n bytes.
func metered() (c net.Conn, receive func(n int)) {
	near, far := net.Pipe()
	c = Meter(near)
	return c, func(n int) {
		go func() { _, _ = far.Write(make([]byte, n)) }()
		_, _ = c.Read(make([]byte, n))
	}
}

func TestMeterKnowsWhenBytesArrivedAndNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, receive := metered()
		s := Under(c)
		time.Sleep(time.Minute)
		assert.Equal(t, time.Minute, s.InboundSilence(time.Minute))
		receive(1)
		time.Sleep(time.Second)
		assert.Equal(t, time.Second, s.InboundSilence(time.Minute))
		assert.Equal(t, time.Minute, s.OutboundSilence(time.Minute))
	})
}

func TestMeterTellsAnUploadFromWebSocketPings(t *testing.T) {
	for bytes, want := range map[int]time.Duration{6: 10 * time.Second, 6000: time.Second} {
		synctest.Test(t, func(t *testing.T) {
			c, receive := metered()
			s := Under(framed{c})
			var silence time.Duration
			for range 2 {
				receive(bytes)
				time.Sleep(time.Second)
				silence = s.InboundSilence(10 * time.Second)
			}
			assert.Equal(t, want, silence)
		})
	}
}
