package main

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// newLogger returns a logger of warnings and errors that is safe to hand to
// mochi, which logs whole packets, and as often as clients care to send them.
func newLogger(w io.Writer) *slog.Logger {
	text := slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn, ReplaceAttr: dropSecrets})
	return slog.New(throttledHandler{text, &throttle{messages: map[string]repeats{}}})
}

// dropSecrets removes the values that can hold a payload or a password.
func dropSecrets(_ []string, a slog.Attr) slog.Attr {
	switch a.Value.Any().(type) {
	case packets.Packet, mqtt.Will:
		return slog.Attr{}
	}
	return a
}

// A throttledHandler logs each message at most once in quietPeriod, and says
// how many repeats it skipped the next time.
type throttledHandler struct {
	slog.Handler
	throttle *throttle
}

const quietPeriod = 10 * time.Second

func (h throttledHandler) Handle(ctx context.Context, r slog.Record) error {
	skipped, ok := h.throttle.admit(r.Message, r.Time)
	if !ok {
		return nil
	}
	if skipped > 0 {
		r = r.Clone()
		r.AddAttrs(slog.Int("skipped", skipped))
	}
	return h.Handler.Handle(ctx, r)
}

func (h throttledHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return throttledHandler{h.Handler.WithAttrs(attrs), h.throttle}
}

func (h throttledHandler) WithGroup(name string) slog.Handler {
	return throttledHandler{h.Handler.WithGroup(name), h.throttle}
}

type throttle struct {
	mu       sync.Mutex
	messages map[string]repeats // stays small, since messages are constants
}

type repeats struct {
	quietUntil time.Time
	skipped    int
}

func (t *throttle) admit(message string, now time.Time) (skipped int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.messages[message]
	if now.Before(r.quietUntil) {
		r.skipped++
		t.messages[message] = r
		return 0, false
	}
	t.messages[message] = repeats{quietUntil: now.Add(quietPeriod)}
	return r.skipped, true
}
