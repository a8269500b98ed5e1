package persist

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

const (
	linger      = 50 * time.Millisecond // for which changes gather while no client waits for them
	upkeepEvery = time.Second           // and so how soon an idle broker misses its file
	firstRetry  = 10 * time.Millisecond
	lastRetry   = 500 * time.Millisecond // clients wait this long after the disk is back
	hungAfter   = 5 * time.Second        // a disk that does not answer is failing too
	logEvery    = time.Minute
)

// A disk is the writer's view of a [file].
type disk interface {
	write(*durable.Changes) error
	upkeep() error
	close() error
}

// A writer is the one goroutine that moves changes from a journal to a disk. What
// comes in during one commit makes up the next, so clients share them.
type writer struct {
	disk    disk
	journal durable.Journal
	log     *slog.Logger
	stop    chan struct{}
	close   func() error

	failure   atomic.Pointer[error]     // the outcome of the last attempt
	busySince atomic.Pointer[time.Time] // nil between attempts

	failedAt, loggedAt time.Time // loggedAt is zero once the log has said that all is well
}

func startWriter(d disk, journal durable.Journal, log *slog.Logger) *writer {
	w := &writer{disk: d, journal: journal, log: log, stop: make(chan struct{})}
	done := make(chan error)
	go func() { done <- errors.Join(w.run(), d.close()) }()
	w.close = sync.OnceValue(func() error {
		close(w.stop)
		err := <-done
		if err != nil {
			log.Error("the last changes to MQTT state were not saved", "error", err)
			return fmt.Errorf("save MQTT state: %w", err)
		}
		return nil
	})
	return w
}

func (w *writer) err() error {
	if since := w.busySince.Load(); since != nil && time.Since(*since) > hungAfter {
		return fmt.Errorf("the disk has not finished a write in %s", time.Since(*since).Round(time.Second))
	}
	if err := w.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (w *writer) run() (err error) {
	upkeep, gathered := time.NewTicker(upkeepEvery), time.NewTimer(linger)
	defer upkeep.Stop()
	defer gathered.Stop()
	for err == nil {
		select {
		case <-w.journal.Changed():
			gathered.Reset(linger)
			select {
			case <-w.journal.Awaited():
			case <-gathered.C:
			case <-w.stop:
			}
			gathered.Stop()
			err = w.commit()
		case <-upkeep.C:
			err = w.retry(w.disk.upkeep)
		case <-w.stop:
			return w.commit()
		}
	}
	return err
}

func (w *writer) commit() error {
	changes := w.journal.Take()
	if !changes.Empty() {
		if err := w.retry(func() error { return w.disk.write(changes) }); err != nil {
			return err
		}
	}
	w.journal.Committed()
	return nil
}

// retry calls try until it succeeds, or has failed once more after the stop.
func (w *writer) retry(try func() error) error {
	err := w.attempt(try)
	for wait := firstRetry; err != nil; wait = min(2*wait, lastRetry) {
		select {
		case <-time.After(wait):
			err = w.attempt(try)
		case <-w.stop:
			return try()
		}
	}
	// A disk that is nearly full works now and then, which is not yet news.
	if !w.loggedAt.IsZero() && time.Since(w.failedAt) >= upkeepEvery {
		w.loggedAt = time.Time{}
		w.log.Warn("MQTT state is being saved again")
	}
	return nil
}

// attempt calls try, and reports how that went in the log and through err.
func (w *writer) attempt(try func() error) error {
	w.busySince.Store(new(time.Now()))
	err := try()
	w.failure.Store(&err)
	w.busySince.Store(nil)
	if err == nil {
		return nil
	}
	w.failedAt = time.Now()
	if time.Since(w.loggedAt) >= logEvery {
		w.loggedAt = w.failedAt
		w.log.Error("MQTT state cannot be saved; nothing that needs it is acknowledged until it can", "error", err)
	}
	return err
}
