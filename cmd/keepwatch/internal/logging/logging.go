// Package logging builds the broker's log, which clients can neither flood nor
// fill with their payloads and passwords.
package logging

import (
	"context"
	"io"
	"log/slog"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/internal/throttle"
	"github.com/keepwatch/keepwatch/plugin"
)

// Loggers are two loggers with one output.
type Loggers struct {
	// Logger is safe to hand to mochi, which logs whole packets, and as often
	// as clients care to send them.
	*slog.Logger
	level *slog.LevelVar

	// Always is for what the operator asked for. It has no level or throttle.
	Always *slog.Logger
}

// New returns loggers that write to w.
func New(w io.Writer, c config.Log) Loggers {
	opts := &slog.HandlerOptions{ReplaceAttr: removeSecrets}
	var out slog.Handler = slog.NewTextHandler(w, opts)
	if c.Format == "json" {
		out = slog.NewJSONHandler(w, opts)
	}
	level := new(slog.LevelVar)
	level.Set(c.Threshold())
	return Loggers{Logger: slog.New(throttledHandler{out, level, new(throttle.Throttle)}), level: level, Always: slog.New(out)}
}

// SetLevel changes the level of Logger, and is safe while it is in use.
func (l Loggers) SetLevel(level slog.Level) { l.level.Set(level) }

// Event logs what the audit records, for those who raise the level to watch.
func (l Loggers) Event(e plugin.Event) {
	switch e := e.(type) {
	case plugin.Connected:
		l.Debug("connected", "client", e.ClientID, "user", e.Username, "remote", e.RemoteAddr, "listener", e.Listener)
	case plugin.Ended:
		l.Debug("session ended", "client", e.ClientID, "reason", e.EndReason)
	case plugin.TimedOut:
		l.Info("timed out", "client", e.ClientID, "kind", e.Kind, "silent_ms", e.Silence.Milliseconds(), "enforced", e.Enforced)
	}
}

// removeSecrets removes the values that can hold a payload or a password.
func removeSecrets(_ []string, a slog.Attr) slog.Attr {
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
	level   *slog.LevelVar
	repeats *throttle.Throttle
}

const quietPeriod = 10 * time.Second

func (h throttledHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.level.Level()
}

func (h throttledHandler) Handle(ctx context.Context, r slog.Record) error {
	if r.Message == mqtt.ErrMinimumKeepalive.Error() {
		return nil // a short keepalive is what keepwatch is for
	}
	period := quietPeriod
	if h.Enabled(ctx, slog.LevelDebug) {
		period = 0
	}
	skipped, ok := h.repeats.Allow(r.Message, period)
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
	return throttledHandler{h.Handler.WithAttrs(attrs), h.level, h.repeats}
}

func (h throttledHandler) WithGroup(name string) slog.Handler {
	return throttledHandler{h.Handler.WithGroup(name), h.level, h.repeats}
}
