package persist

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

// A bench is both the journal and the disk of a writer. A batch is known by its AliveUntil.
type bench struct {
	changed, awaited chan struct{}

	mu             sync.Mutex
	pending, taken int64
	failure        error
	delay          time.Duration // of a write
	written, acked []int64
}

func (b *bench) Changed() <-chan struct{} { return b.changed }
func (b *bench) Awaited() <-chan struct{} { return b.awaited }
func (b *bench) upkeep() error            { return nil }
func (b *bench) close() error             { return nil }

func (b *bench) do(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *bench) Take() *durable.Changes {
	b.do(func() { b.taken, b.pending = b.pending, 0 })
	return &durable.Changes{AliveUntil: b.taken}
}

func (b *bench) Committed() { b.do(func() { b.acked = append(b.acked, b.taken) }) }

func (b *bench) write(c *durable.Changes) (err error) {
	time.Sleep(b.delay)
	b.do(func() {
		if err = b.failure; err == nil {
			b.written = append(b.written, c.AliveUntil)
		}
	})
	return err
}

func (b *bench) change(n int64) {
	b.do(func() { b.pending = n })
	b.changed <- struct{}{}
}

func (b *bench) expectAfter(t *testing.T, d time.Duration, want ...int64) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	b.do(func() {
		assert.Equal(t, want, b.written)
		assert.Equal(t, want, b.acked)
	})
}

func onBench(t *testing.T, test func(*testing.T, *bench, *writer)) {
	fakeclock.Test(t, func(t *testing.T) {
		b := &bench{changed: make(chan struct{}, 1), awaited: make(chan struct{}, 1)}
		test(t, b, startWriter(b, b, quiet))
	})
}

func TestChangesGatherUnlessAClientWaits(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench, w *writer) {
		b.change(1)
		b.expectAfter(t, linger-1)
		b.expectAfter(t, 1, 1)
		b.change(2)
		b.awaited <- struct{}{}
		b.expectAfter(t, 0, 1, 2)
		b.expectAfter(t, time.Hour, 1, 2)
		b.do(func() { b.pending = 3 })
		require.NoError(t, w.close())
		b.expectAfter(t, 0, 1, 2, 3)
	})
}

func TestTheSameChangesAreRetriedAndNotAcknowledgedMeanwhile(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench, w *writer) {
		full := errors.New("disk full")
		b.do(func() { b.failure = full })
		b.change(1)
		b.expectAfter(t, time.Minute)
		b.change(2)
		require.ErrorIs(t, w.err(), full)

		b.do(func() { b.failure = nil })
		b.expectAfter(t, lastRetry+linger, 1, 2)
		require.NoError(t, w.err())

		b.do(func() { b.failure, b.pending = full, 3 })
		require.ErrorIs(t, w.close(), full)
		b.expectAfter(t, 0, 1, 2)
	})
}

func TestADiskThatHangsIsFailing(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench, w *writer) {
		b.delay = time.Minute
		b.change(1)
		b.expectAfter(t, hungAfter)
		require.NoError(t, w.err())
		b.expectAfter(t, time.Second)
		require.ErrorContains(t, w.err(), "has not finished")
		b.expectAfter(t, time.Minute, 1)
		require.NoError(t, w.err())
		require.NoError(t, w.close())
	})
}
