package postgres

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/cluster"
	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
)

func TestSharedClockFollowsTheDatabaseWhateverTheSkew(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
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
	runs := []brokerrun.Record{{ID: 1}, {ID: 2, Stopped: true}, {ID: cluster.MaxBrokers}}
	id, err := freeRunID(cluster.MaxBrokers+1, runs)
	require.NoError(t, err)
	assert.EqualValues(t, cluster.MaxBrokers+2, id)

	for id := range int64(cluster.MaxBrokers) {
		runs = append(runs, brokerrun.Record{ID: id})
	}
	_, err = freeRunID(1000, runs)
	assert.ErrorContains(t, err, "256 brokers")
}

func TestAPeerIsDeadOnlyByAWatchThatWasNotInterrupted(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		p := &peers{id: 1, known: map[int64]*peer{}}
		self, peer := brokerrun.Record{ID: 1}, brokerrun.Record{ID: 2}
		p.noteEarlier([]brokerrun.Record{peer})
		// watch returns after how many seconds the peer is found dead, or 0.
		watch := func(seconds int, beating ...*brokerrun.Record) int {
			for second := 1; second <= seconds; second++ {
				time.Sleep(time.Second)
				for _, r := range beating {
					r.Batches++
				}
				if len(p.findOver([]brokerrun.Record{self, peer})) > 0 {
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
