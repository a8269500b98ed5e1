package refusal

import (
	"fmt"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/peertext"
	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

// A fixture is a counter, to which ids that begin with "device" are known.
type fixture struct {
	*Counter
	events []event.Event
	stop   func()
}

func newFixture() *fixture {
	line := timeline.New(nil, slog.New(slog.DiscardHandler))
	f := &fixture{Counter: NewCounter(line, "a", func(id string) bool { return strings.HasPrefix(id, "device") })}
	sub := line.Events.Subscribe(func(e event.Event) { f.events = append(f.events, e) })
	f.stop = func() {
		f.Close()
		line.Wheel.Close()
		line.Events.Close()
		<-sub.Done()
	}
	return f
}

func (f *fixture) refuse(id, user, host string) {
	f.Refuse(storage.Refusal{Tally: storage.Tally{ClientID: id, Username: user, RemoteAddr: host + ":1"}, Reason: storage.RefusedPassword})
}

// rows stops the counter, and returns the last state of each tally.
func (f *fixture) rows(t testing.TB) (rows []storage.Refusal) {
	f.stop()
	at, added := map[int64]int{}, int64(0)
	for _, e := range f.events {
		e := e.(event.Refused)
		if _, seen := at[e.Serial]; !seen {
			at[e.Serial], rows = len(rows), append(rows, storage.Refusal{})
		}
		require.Positive(t, e.Count)
		require.GreaterOrEqual(t, e.Added, int64(0))
		rows[at[e.Serial]], added = e.Refusal, added+e.Added
	}
	_, total := countsByID(rows)
	require.Equal(t, total, added, "each refusal is added once")
	return rows
}

func countsByID(rows []storage.Refusal) (byID map[string]int64, total int64) {
	byID = map[string]int64{}
	for _, r := range rows {
		byID[r.ClientID] += r.Count
		total += r.Count
	}
	return byID, total
}

func host(n int) string { return fmt.Sprintf("10.%d.%d.%d", byte(n>>16), byte(n>>8), byte(n)) }

func TestLikeRefusalsShareARowForAnHour(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		f, start := newFixture(), time.Now().UTC()
		for range 3 {
			f.refuse("a", "u", "10.0.0.1")
			time.Sleep(40 * time.Minute)
		}
		rows := f.rows(t)
		require.Len(t, rows, 2)
		require.Equal(t, storage.Tally{
			ClientID: "a", Username: "u", RemoteAddr: "10.0.0.1:1", FirstAt: start, LastAt: start.Add(40 * time.Minute), Count: 2, Node: "a",
		}, rows[0].Tally)
		require.EqualValues(t, 1, rows[1].Count)
	})
}

func TestAStormIsBoundedAndHidesNoDevice(t *testing.T) {
	const size = 20_000
	padding := strings.Repeat("x", 1000)
	for name, c := range map[string]struct {
		storm    func(n int) (id, user, host string)
		mostRows int
	}{
		"ids":        {func(n int) (_, _, _ string) { return strconv.Itoa(n), "", host(0) }, firstQuota.perHost},
		"huge ids":   {func(n int) (_, _, _ string) { return strconv.Itoa(n) + padding, padding, host(n) }, firstQuota.total},
		"addresses":  {func(n int) (_, _, _ string) { return "", "", host(n) }, firstQuota.total},
		"ids twice":  {func(n int) (_, _, _ string) { return strconv.Itoa(n / 2), "", host(1) }, repeatQuota.perHost},
		"user names": {func(n int) (_, _, _ string) { return "guess", strconv.Itoa(n), host(n) }, perClient},
		"a device's": {func(n int) (_, _, _ string) { return "device-2", strconv.Itoa(n), host(n) }, perClient},
	} {
		t.Run(name, func(t *testing.T) {
			fakeclock.Test(t, func(t *testing.T) {
				f := newFixture()
				for n := range size {
					f.refuse(c.storm(n))
				}
				f.refuse("device-1", "", host(0))
				for range 21 {
					f.refuse("new", "", host(0))
				}
				time.Sleep(time.Second + time.Millisecond)
				synctest.Wait()
				require.LessOrEqual(t, len(f.events), 2000)

				rows := f.rows(t)
				require.LessOrEqual(t, len(rows), c.mostRows+3)
				byID, total := countsByID(rows)
				require.EqualValues(t, size+22, total)
				require.EqualValues(t, 1, byID["device-1"])
				require.EqualValues(t, 21, byID["new"])
				for _, r := range rows {
					require.LessOrEqual(t, max(len(r.ClientID), len(r.Username)), peertext.MaxBytes)
				}
			})
		})
	}
}

func TestEveryDeviceIsNamedOnceAllQuotasAreSpent(t *testing.T) {
	f := newFixture()
	for n := range 4 * repeatQuota.total {
		f.refuse(strconv.Itoa(n/2), "", host(n/2))
	}
	const fleet = 6000
	for n := range fleet {
		f.refuse("device-"+strconv.Itoa(n), "", host(0))
	}
	byID, _ := countsByID(f.rows(t))
	require.Len(t, byID, repeatQuota.total+1+fleet)
}

func TestAClientsTopicsAreMixedPastAFew(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		f := newFixture()
		for n := range 100 {
			f.Deny(storage.Tally{ClientID: "device"}, strconv.Itoa(n))
		}
		f.stop()
		require.Len(t, f.events, perClient+1)
		last := f.events[perClient].(event.PublishDenied)
		require.Equal(t, []any{"device", "99", int64(100 - perClient), true}, []any{last.ClientID, last.Topic, last.Count, last.Mixed})
	})
}

// BenchmarkStorm refuses a new 64 KB id from a new address each time.
func BenchmarkStorm(b *testing.B) {
	f, padding := newFixture(), strings.Repeat("x", 1<<16)
	var ids strings.Builder // each id is a window on this
	for n := range 1 << 18 {
		fmt.Fprintf(&ids, "%08d", n)
	}
	all, n, before := ids.String()+padding, 0, liveBytes()
	for b.Loop() {
		f.refuse(all[n%(1<<18)*8:][:1<<16], padding, host(n))
		n++
	}
	b.ReportMetric((liveBytes()-before)/1e6, "MB")
	b.ReportMetric(float64(len(f.rows(b))), "rows")
	runtime.KeepAlive(all)
}

func liveBytes() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}
