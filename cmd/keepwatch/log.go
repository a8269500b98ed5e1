package main

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/plugin"
)

// logs are two loggers with one output.
type logs struct {
	// Logger is safe to hand to mochi, which logs whole packets, and as often
	// as clients care to send them.
	*slog.Logger
	level *slog.LevelVar

	// always is for what the operator asked for. It has no level or throttle.
	always *slog.Logger
}

func newLogs(w io.Writer, c config.Log) logs {
	opts := &slog.HandlerOptions{ReplaceAttr: dropSecrets}
	var out slog.Handler = slog.NewTextHandler(w, opts)
	if c.Format == "json" {
		out = slog.NewJSONHandler(w, opts)
	}
	t := &throttle{messages: map[string]repeats{}}
	t.level.Set(c.Threshold())
	return logs{Logger: slog.New(throttledHandler{out, t}), level: &t.level, always: slog.New(out)}
}

// event logs what the audit records, for those who raise the level to watch.
func (l logs) event(e plugin.Event) {
	switch e := e.(type) {
	case plugin.Connected:
		l.Debug("connected", "client", e.ClientID, "user", e.Username, "remote", e.RemoteAddr, "listener", e.Listener)
	case plugin.Ended:
		l.Debug("session ended", "client", e.ClientID, "reason", e.EndReason)
	case plugin.TimedOut:
		l.Info("timed out", "client", e.ClientID, "kind", e.Kind, "silent_ms", e.Silence.Milliseconds(), "enforced", e.Enforced)
	}
}

// dropSecrets removes the values that can hold a payload or a password.
func dropSecrets(_ []string, a slog.Attr) slog.Attr {
	switch a.Value.Any().(type) {
	case packets.Packet, *packets.Packet, mqtt.Will:
		return slog.Attr{}
	}
	return a
}

// A throttledHandler logs each message at most once in quietPeriod, and says
// how many repeats it skipped the next time. At level debug it skips nothing.
type throttledHandler struct {
	slog.Handler
	throttle *throttle
}

const quietPeriod = 10 * time.Second

func (h throttledHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.throttle.level.Level()
}

func (h throttledHandler) Handle(ctx context.Context, r slog.Record) error {
	if r.Message == mqtt.ErrMinimumKeepalive.Error() {
		return nil // a short keepalive is what keepwatch is for
	}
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
	level slog.LevelVar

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
	if now.Before(r.quietUntil) && t.level.Level() > slog.LevelDebug {
		r.skipped++
		t.messages[message] = r
		return 0, false
	}
	t.messages[message] = repeats{quietUntil: now.Add(quietPeriod)}
	return r.skipped, true
}
