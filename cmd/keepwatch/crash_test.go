//go:build unix

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/simdevice"
	"github.com/keepwatch/keepwatch/storage"
)

// mayLose is the promise: a crash loses nothing older than this.
const mayLose = 250 * time.Millisecond

// TestKillLosesOnlyTheLastMoments kills a loaded broker 50 times. A timeout
// takes 1.5 s to come about, so five audits take ten kills each, side by side.
func TestKillLosesOnlyTheLastMoments(t *testing.T) {
	var lanes sync.WaitGroup
	for seed := range uint64(5) {
		lanes.Go(func() { // not t.Parallel, which runs only one per core
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { killAgainAndAgain(t, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
	lanes.Wait()
}

func killAgainAndAgain(t *testing.T, random *rand.Rand) {
	db := tempDB(t)
	checked := map[storage.EndReason]int{}
	s := startServer(t, db)
	for round := range 10 {
		lifetime := time.Duration(random.Int64N(int64(3 * time.Second)))
		owed := killUnderLoad(t, s, round, lifetime)

		// The shell is read-only here, to leave the recovery to the broker.
		crashed := "file:" + db + "?mode=ro"
		require.Equal(t, "ok", query(t, crashed, "pragma integrity_check"))
		before := readEndReasons(t, crashed)
		for id, want := range owed {
			require.Contains(t, before, id)
			if want != stillOpen {
				require.Equal(t, want, before[id], id)
			}
			checked[want]++
		}

		s = startServer(t, db)
		for id, reason := range before {
			if reason == stillOpen {
				before[id] = storage.EndBrokerCrash
			}
		}
		require.Equal(t, before, readEndReasons(t, db))
		require.Empty(t, query(t, db, "select * from session_leases where ended_at < connected_at"))
		require.Equal(t,
			query(t, db, "select id from session_leases where end_reason = 'timeout' order by 1"),
			query(t, db, "select session_id from timeouts order by 1"))
	}
	require.NoError(t, s.stop(syscall.SIGTERM))
	t.Log("checked", checked)
	assert.Len(t, checked, 3, "the load must leave open, disconnected and timed-out sessions")
}

const stillOpen storage.EndReason = ""

func readEndReasons(t *testing.T, db string) map[string]storage.EndReason {
	reasons := map[string]storage.EndReason{}
	for line := range strings.FieldsSeq(query(t, db, endReasons)) {
		id, reason, _ := strings.Cut(line, "|")
		require.NotContains(t, reasons, id, "written twice")
		reasons[id] = storage.EndReason(reason)
	}
	return reasons
}

// killUnderLoad connects devices to s until it kills s, after lifetime. It
// returns the last state of each that the device saw mayLose or more before.
func killUnderLoad(t *testing.T, s *server, round int, lifetime time.Duration) map[string]storage.EndReason {
	ctx, cancel := context.WithCancel(t.Context())
	var (
		devices sync.WaitGroup
		seen    witness
	)
	defer devices.Wait()
	defer cancel()

	kill, arrive := time.After(lifetime), time.Tick(20*time.Millisecond)
	for i := 0; ; i++ {
		select {
		case <-arrive:
			devices.Go(func() { live(ctx, s.mqttAddr, fmt.Sprintf("%d-%d", round, i), i%2 == 0, &seen) })
		case <-kill:
			owed := seen.until(time.Now().Add(-mayLose))
			require.EqualError(t, s.stop(syscall.SIGKILL), "signal: killed", "%s", &s.stderr)
			return owed
		}
	}
}

// live plays one device, which either falls silent or disconnects.
func live(ctx context.Context, addr, id string, silent bool, seen *witness) {
	opts := simdevice.Options{ID: id}
	if silent {
		opts.Keepalive = time.Second
	}
	d, err := simdevice.Connect(ctx, addr, opts)
	if err != nil {
		return // killed meanwhile
	}
	seen.add(id, stillOpen)
	if silent {
		d.FallSilent()
		<-d.Done()
		seen.add(id, storage.EndTimeout)
	} else if d.Disconnect() == nil {
		seen.add(id, storage.EndDisconnect)
	}
}

// A witness notes what the devices saw, and when.
type witness struct {
	mu        sync.Mutex
	sightings []sighting
}

type sighting struct {
	at    time.Time
	id    string
	state storage.EndReason
}

func (w *witness) add(id string, state storage.EndReason) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sightings = append(w.sightings, sighting{time.Now(), id, state})
}

func (w *witness) until(t time.Time) map[string]storage.EndReason {
	w.mu.Lock()
	defer w.mu.Unlock()
	states := map[string]storage.EndReason{}
	for _, s := range w.sightings {
		if s.at.Before(t) {
			states[s.id] = s.state
		}
	}
	return states
}
