package plugin

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyALooserKeepaliveReachesOpenSessions(t *testing.T) {
	const s = time.Second
	strict := Keepalive{Max: 2 * s, StrictMax: true}
	for name, c := range map[string]struct {
		from, to   Keepalive
		open, next time.Duration
		told       time.Duration // the open MQTT 5 session's, if that differs
	}{
		"a higher multiplier": {to: Keepalive{Multiplier: 3}, open: 30 * s, next: 30 * s},
		"a lower multiplier":  {from: Keepalive{Multiplier: 3}, open: 30 * s, next: 15 * s},
		"a minimum":           {to: Keepalive{Min: 20 * s}, open: 30 * s, next: 30 * s},
		"a maximum":           {to: strict, open: 15 * s, next: 3 * s},
		"no maximum":          {from: strict, open: 15 * s, next: 15 * s},
		"observing":           {from: strict, to: Keepalive{Max: 2 * s, StrictMax: true, ObserveOnly: true}, open: 15 * s, next: 15 * s, told: 3 * s},
		"enforcing":           {from: Keepalive{Max: 2 * s, StrictMax: true, ObserveOnly: true}, to: strict, open: 15 * s, next: 3 * s},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, setup{}, func(t *testing.T, b *broker) {
				require.NoError(t, b.SetKeepalive(c.from))
				b.connect(hello{ID: "old", Keepalive: 10})
				b.connect(hello{ID: "old 5", Keepalive: 10, Version: 5})
				b.connect(hello{ID: "set", Keepalive: 10})
				require.NoError(t, b.SetTimeout("set", 5*s))
				time.Sleep(s)
				require.NoError(t, b.SetKeepalive(c.to))
				require.Error(t, b.SetKeepalive(Keepalive{Multiplier: 0.5}))
				b.connect(hello{ID: "next", Keepalive: 10})
				time.Sleep(time.Minute)
				for id, want := range map[string]time.Duration{"old": c.open, "old 5": cmp.Or(c.told, c.open), "next": c.next} {
					assert.InDelta(t, want, b.ended(id).Duration, float64(5*time.Millisecond), id)
				}
				if !c.from.ObserveOnly {
					assert.Equal(t, 5*s, b.ended("set").Timeout)
				}
			})
		})
	}
}
