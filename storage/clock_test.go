package storage

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSharedClockFollowsTheDatabaseWhateverTheSkew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c sharedClock
		read := func(skew, there, back time.Duration) {
			sent := time.Now()
			time.Sleep(there)
			theirs := time.Now().Add(skew)
			time.Sleep(back)
			c.observe(sent, theirs)
		}
		for _, skew := range []time.Duration{0, 24 * time.Hour, -time.Hour} {
			read(skew, time.Millisecond, time.Millisecond)
			assert.WithinDuration(t, time.Now().Add(skew), c.now(), time.Millisecond)
			read(skew, 0, time.Minute) // as across a pause
			read(skew, time.Minute, 0)
			time.Sleep(time.Hour)
			assert.WithinDuration(t, time.Now().Add(skew), c.now(), time.Millisecond)
		}
	})
}

func TestRunningBrokersNeverShareASlot(t *testing.T) {
	runs := []brokerRun{{id: 1}, {id: 2, stopped: true}, {id: maxPeers}}
	id, err := freeRunID(maxPeers+1, runs)
	require.NoError(t, err)
	assert.EqualValues(t, maxPeers+2, id)

	for id := range int64(maxPeers) {
		runs = append(runs, brokerRun{id: id})
	}
	_, err = freeRunID(1000, runs)
	assert.ErrorContains(t, err, "256 brokers")
}

func TestAPeerIsDeadOnlyByAWatchThatWasNotInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPeers(&Run{id: 1})
		self, peer := brokerRun{id: 1}, brokerRun{id: 2}
		p.meet([]brokerRun{peer})
		// watch returns after how many seconds the peer is found dead, or 0.
		watch := func(seconds int, beating ...*brokerRun) int {
			for second := 1; second <= seconds; second++ {
				time.Sleep(time.Second)
				for _, r := range beating {
					r.batches++
				}
				if len(p.judge([]brokerRun{self, peer})) > 0 {
					return second
				}
			}
			return 0
		}
		assert.Zero(t, watch(20, &self, &peer))
		assert.Equal(t, 5, watch(20, &self))

		assert.Zero(t, watch(20, &self, &peer))
		assert.Zero(t, watch(60), "the database can be read, but not written")
		assert.Zero(t, watch(9, &self), "the peer is slow to find its way back")
		assert.Zero(t, watch(20, &self, &peer))

		time.Sleep(time.Hour) // this broker is paused, or cut off
		assert.Equal(t, 11, watch(20, &self))
	})
}
