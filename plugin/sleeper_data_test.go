package plugin

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var reportingSleeper = Rule{ClientID: "d", WakeEvery: time.Minute, PublishEvery: 4 * time.Second}

func TestSleeperThatLeavesItsConnectionOpenIsNotStale(t *testing.T) {
	inBubble(t, withPresence(reportingSleeper), func(t *testing.T, b *broker) {
		w := b.watchAll()
		for range 3 {
			c := b.connect(hello{ID: "d"})
			time.Sleep(time.Second)
			require.NoError(t, c.Send(message("reading", "21", 0)))
			time.Sleep(time.Minute)
		}
		w.expect("d online")
		assert.Empty(t, b.timeouts("d"))
	})
}

func TestSleeperThatIsHeardWithoutDataIsStale(t *testing.T) {
	inBubble(t, withPresence(reportingSleeper), func(t *testing.T, b *broker) {
		w, c := b.watchAll(), b.connect(hello{ID: "d"})
		for range 5 {
			time.Sleep(2 * time.Second)
			require.NoError(t, c.Ping())
		}
		w.expect("d online", "d stale timeout")
		require.NoError(t, c.Send(message("reading", "21", 0)))
		w.expect("d online")
	})
}
