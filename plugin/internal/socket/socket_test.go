package socket

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestUploadIsToldFromWebSocketPings(t *testing.T) {
	const known = 10 * time.Second
	for bytesPerSecond, want := range map[uint64]time.Duration{6: known, 6000: time.Second} {
		s, start := Socket{websocket: true}, time.Now()
		first := s.silenceGiven(traffic{at: start, sinceIn: time.Second}, known)
		assert.Equal(t, time.Second, first, "there is nothing to compare with yet")
		second := s.silenceGiven(traffic{at: start.Add(time.Second), sinceIn: time.Second, bytesIn: bytesPerSecond}, known)
		assert.Equal(t, want, second)
	}
}

func TestNothingIsKnownOfAPipe(t *testing.T) {
	near, _ := net.Pipe()
	s := Under(near)
	assert.Equal(t, time.Minute, s.InboundSilence(time.Minute))
	assert.Equal(t, time.Minute, s.OutboundSilence(time.Minute))
	assert.Zero(t, s.SinceData())
}
