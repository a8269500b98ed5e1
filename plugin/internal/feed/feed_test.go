package feed

import (
	"encoding/json"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/plugin/internal/presence"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// fakeDevices is a presence table whose statuses the test makes.
type fakeDevices struct {
	statuses map[string]*presence.Status
	announce func(*presence.Status)
}

func (d *fakeDevices) Observe(f func(*presence.Status))        { d.announce = f }
func (d *fakeDevices) StatusLocked(id string) *presence.Status { return d.statuses[id] }
func (d *fakeDevices) SnapshotLocked() []*presence.Status      { return nil }

type fakeSubscriber struct{ deliver func(packets.Packet) }

func (*fakeSubscriber) MayRead(string) bool         { return true }
func (s *fakeSubscriber) Deliver(pk packets.Packet) { s.deliver(pk) }

// watchAll subscribes deliver to everything, and returns a way to change a device.
func watchAll(t *testing.T, deliver func(packets.Packet)) (set *Set, change func(id string, seq int64)) {
	line := timeline.New(nil, slog.New(slog.DiscardHandler))
	t.Cleanup(line.Wheel.Close)
	devices := &fakeDevices{statuses: map[string]*presence.Status{}}
	set = NewSet(line, devices, false)
	set.Subscribe(&fakeSubscriber{deliver}, packets.Subscription{Filter: Topic + "#", RetainHandling: 2})
	return set, func(id string, seq int64) {
		line.Lock()
		defer line.Unlock()
		st := presence.NewStatus(id, presence.Condition{State: storage.Online})
		st.Seq, devices.statuses[id] = seq, st
		devices.announce(st)
	}
}

func TestSlowSubscriberSkipsOnlyWhatIsReplaced(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		release, got, last := make(chan struct{}), 0, map[string]int64{}
		_, change := watchAll(t, func(pk packets.Packet) {
			<-release
			var r struct {
				ClientID string `json:"client_id"`
				Seq      int64
			}
			assert.NoError(t, json.Unmarshal(pk.Payload, &r))
			assert.Greater(t, r.Seq, last[r.ClientID])
			last[r.ClientID] = r.Seq
			got++
		})
		const changes = 3 * thinAfter
		change("quiet", 1)
		change("also quiet", 1)
		for seq := range int64(changes) {
			change("busy", seq+1)
		}
		close(release)
		synctest.Wait()
		assert.Equal(t, map[string]int64{"quiet": 1, "also quiet": 1, "busy": changes}, last)
		assert.LessOrEqual(t, got, thinAfter+batchSize)
	})
}

func TestPanicLosesOneMessage(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		var got []string
		set, change := watchAll(t, func(pk packets.Packet) {
			got = append(got, pk.TopicName)
			panic("oops")
		})
		change("a", 1)
		change("b", 2)
		synctest.Wait()
		assert.Equal(t, []string{Topic + "a", Topic + "b"}, got)

		for subscriber := range set.feeds {
			set.Close(subscriber)
		}
		assert.Empty(t, set.watching)
	})
}
