package persist

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

var quiet = slog.New(slog.DiscardHandler)

type keeper struct{ state *durable.State }

func (k *keeper) Keep(s *durable.State) (durable.Journal, error) {
	k.state = s
	return nil, nil
}

func reopen(t require.TestingT, path string) (*file, *durable.State) {
	var k keeper
	f, _, err := restore(path, &k, quiet)
	require.NoError(t, err)
	return f, k.state
}

func TestAttachNeedsTheListener(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	assert.ErrorContains(t, Attach(mqtt.New(&mqtt.Options{Logger: quiet}), path), "call listener.Attach first")
	assert.NoFileExists(t, path)
}

// vary makes random changes to a table, and the same to a model of it.
func vary[K comparable, R any](t *rapid.T, changes *durable.Table[K, R], model map[K]R, key func(*R, int64) K) {
	for _, record := range rapid.SliceOfN(rapid.Make[R](), 0, 3).Draw(t, "records") {
		k := key(&record, rapid.Int64Range(1, 3).Draw(t, "key"))
		if rapid.Bool().Draw(t, "delete") {
			changes.Delete(k)
			delete(model, k)
		} else {
			changes.Update(k, &record)
			model[k] = record
		}
	}
}

func same[K comparable, R any](t *rapid.T, model map[K]R, got []R) {
	assert.ElementsMatch(t, slices.Collect(maps.Values(model)), got)
}

func TestEveryFieldOfEveryRecordComesBack(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		path := filepath.Join(dir, "a ?#%.db")
		require.NoError(t, removeIfThere(path))
		f, _ := reopen(t, path)
		var (
			sessions, deliveries = map[int64]durable.Session{}, map[int64]durable.Delivery{}
			messages, retained   = map[int64]durable.Message{}, map[int64]durable.Message{}
			receipts, wills      = map[durable.Receipt]durable.Receipt{}, map[int64]durable.Will{}
			subscriptions        = map[durable.SubscriptionKey]durable.Subscription{}
			aliveUntil           int64
		)
		for range 2 {
			c := durable.Changes{AliveUntil: rapid.Int64Range(0, 2).Draw(t, "alive")}
			aliveUntil = cmp.Or(c.AliveUntil, aliveUntil)
			vary(t, &c.Sessions, sessions, func(s *durable.Session, n int64) int64 { s.ID = n; return n })
			vary(t, &c.Deliveries, deliveries, func(d *durable.Delivery, n int64) int64 { d.ID = n; return n })
			vary(t, &c.Messages, messages, func(m *durable.Message, n int64) int64 {
				m.ID, m.Payload = n, append([]byte{}, m.Payload...)
				return n
			})
			vary(t, &c.Wills, wills, func(w *durable.Will, n int64) int64 {
				w.ID, w.Payload = n, append([]byte{}, w.Payload...)
				return n
			})
			vary(t, &c.Retained, retained, func(m *durable.Message, n int64) int64 {
				m.ID, m.Topic, m.Payload = n, "a\x00\xff"[:n], append([]byte{}, m.Payload...)
				return n
			})
			vary(t, &c.Receipts, receipts, func(r *durable.Receipt, n int64) durable.Receipt {
				r.Session, r.PacketID = n/2, uint16(n%2)
				return *r
			})
			vary(t, &c.Subscriptions, subscriptions, func(s *durable.Subscription, n int64) durable.SubscriptionKey {
				s.Session, s.Filter = n/2, "007"[n%2:]
				return s.SubscriptionKey
			})
			require.NoError(t, f.write(&c))
			require.NoError(t, f.write(&c), "twice does no harm")
		}
		require.NoError(t, f.close())

		f, got := reopen(t, path)
		require.NoError(t, f.close())
		same(t, sessions, got.Sessions)
		same(t, subscriptions, got.Subscriptions)
		same(t, messages, got.Messages)
		same(t, deliveries, got.Deliveries)
		same(t, receipts, got.Receipts)
		same(t, retained, got.Retained)
		same(t, wills, got.Wills)
		assert.Equal(t, aliveUntil, got.AliveUntil)
		assert.True(t, slices.IsSortedFunc(got.Retained, func(a, b durable.Message) int { return cmp.Compare(a.ID, b.ID) }))
		assert.True(t, slices.IsSortedFunc(got.Deliveries, func(a, b durable.Delivery) int { return cmp.Compare(a.ID, b.ID) }))
	})
}

func TestBatchesOfManyAndOfLargeRows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	f, _ := reopen(t, path)
	var added, deleted durable.Changes
	var want durable.State
	for id := range int64(4*maxRows - 1) {
		m := durable.Message{ID: id, Topic: "t", Payload: bytes.Repeat([]byte{byte(id)}, int(id%2*id*20))}
		r := durable.Receipt{Session: id / 7, PacketID: uint16(id % 7)}
		added.Messages.Insert(id, &m)
		added.Receipts.Insert(r, &r)
		if id%3 == 0 {
			deleted.Messages.Delete(id)
			deleted.Receipts.Delete(r)
		} else {
			want.Messages, want.Receipts = append(want.Messages, m), append(want.Receipts, r)
		}
	}
	require.NoError(t, f.write(&added))
	require.NoError(t, f.write(&deleted))
	require.NoError(t, f.close())

	f, got := reopen(t, path)
	require.NoError(t, f.close())
	assert.Equal(t, &want, got)
}

func retain(id int64) *durable.Changes {
	var c durable.Changes
	c.Retained.Insert(id, &durable.Message{ID: id})
	return &c
}

func TestAFileWhoseDirectoryIsGoneTakesNothingUntilThatIsBack(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	path := filepath.Join(dir, "state.db")
	require.NoError(t, os.Mkdir(dir, 0o700))
	f, _ := reopen(t, path)
	require.NoError(t, f.write(retain(1)))

	require.NoError(t, os.RemoveAll(dir))
	require.ErrorIs(t, f.upkeep(), errLost)
	require.ErrorIs(t, f.write(retain(3)), errLost)
	require.NoError(t, os.Mkdir(dir, 0o700))
	rival, _ := reopen(t, path)
	require.ErrorContains(t, f.write(retain(3)), "another broker")
	require.NoError(t, rival.close())

	require.NoError(t, f.write(retain(3)))
	require.NoError(t, f.close())
	f, state := reopen(t, path)
	require.NoError(t, f.close())
	assert.Len(t, state.Retained, 2)
}

func TestAnOverwrittenFileTakesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	f, _ := reopen(t, path)
	defer f.close()
	require.NoError(t, f.write(retain(1)))
	require.NoError(t, Backup(t.Context(), path, path+".backup"))
	require.NoError(t, f.write(retain(2)))
	backup, err := os.ReadFile(path + ".backup")
	require.NoError(t, err)

	for _, content := range [][]byte{backup, nil, bytes.Repeat([]byte("text"), 5000)} {
		require.NoError(t, os.WriteFile(path, content, 0o600))
		assert.ErrorIs(t, f.upkeep(), errOverwritten)
		assert.ErrorIs(t, f.write(retain(3)), errOverwritten)
	}
}

func TestAFileThatIsOverwrittenWithAnEarlierSelfTakesNothing(t *testing.T) {
	for _, when := range []string{"before the start", "while it runs"} {
		t.Run(when, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "state.db")
			copies := map[string][]byte{}
			save := func(when string) {
				content, err := os.ReadFile(path)
				require.NoError(t, err)
				copies[when] = content
			}
			f, _ := reopen(t, path)
			require.NoError(t, f.write(retain(1)))
			require.NoError(t, f.close())
			save("before the start")

			f, _ = reopen(t, path)
			defer f.close()
			for id := range int64(2) {
				save("while it runs")
				require.NoError(t, f.write(retain(2+id)))
				require.NoError(t, f.truncateLog())
				require.NoError(t, f.upkeep())
			}
			require.NoError(t, os.WriteFile(path, copies[when], 0o600))
			assert.ErrorIs(t, f.write(retain(4)), errOverwritten)
		})
	}
}

// version1 is what testdata/version1.db.gz holds. That file is never written again.
func version1() *durable.State {
	client := durable.Client{ID: "pump", Username: "ann", Remote: "10.0.0.1:5", Listener: "tcp", Version: 5}
	return &durable.State{
		Sessions: []durable.Session{{ID: 1, Client: client, Clean: true, Expiry: 60, LeftAt: 7}},
		Subscriptions: []durable.Subscription{{
			SubscriptionKey: durable.SubscriptionKey{Session: 1, Filter: "a/#"}, Identifier: 42, QoS: 1, RetainHandling: 2, NoLocal: true,
		}},
		Messages:   []durable.Message{{ID: 2, Topic: "a/b", Payload: []byte("queued"), Properties: "\x01\x01", Origin: "gate", CreatedAt: 5, ExpiresAt: 9, QoS: 2}},
		Deliveries: []durable.Delivery{{ID: 3, Session: 1, Message: 2, Identifiers: "\x0b\x2a", PacketID: 8, QoS: 1, Sent: true}},
		Receipts:   []durable.Receipt{{Session: 1, PacketID: 9}},
		Retained:   []durable.Message{{ID: 4, Topic: "r", Payload: []byte("kept"), CreatedAt: 6, Retain: true}},
		Wills:      []durable.Will{{ID: 5, Session: 1, Client: client, Topic: "w", Payload: []byte("gone"), Properties: "\x01\x01", Lifetime: 3, Delay: 4, QoS: 2}},
		AliveUntil: 10,
	}
}

func TestAFileOfVersion1OpensWhole(t *testing.T) {
	packed, err := os.ReadFile("testdata/version1.db.gz")
	require.NoError(t, err)
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	content, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "state.db")
	require.NoError(t, os.WriteFile(path, content, 0o600))

	f, got := reopen(t, path)
	require.NoError(t, f.close())
	assert.Equal(t, version1(), got)
}
