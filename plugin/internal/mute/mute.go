// Package mute keeps in memory which mutes are active, and says when that changes.
//
// The audit has the truth. It is read at the start, and again only when a broker has
// changed it. In between, a timer waits for the next mute to begin or end.
package mute

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/internal/throttle"
	"github.com/keepwatch/keepwatch/plugin/internal/event"
	"github.com/keepwatch/keepwatch/plugin/internal/timeline"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	readTimeout = 5 * time.Second
	retryPause  = time.Second
	warnEvery   = time.Minute
	// longestWait bounds how late a step of the wall clock can make a mute.
	longestWait = time.Minute
)

// A Schedule is the mutes that have not ended. It is safe for concurrent use.
type Schedule struct {
	audit *storage.Run
	line  *timeline.Timeline

	active  atomic.Pointer[storage.MuteIndex] // replaced only with mu held
	unread  chan struct{}                     // holds a token if the audit may differ
	changed chan struct{}                     // holds a token if the timer may be wrong

	reading sync.Mutex // so that an older read never replaces a newer; taken before mu

	mu        sync.Mutex // taken before the timeline's
	open      []storage.Mute
	activeIDs []int64
}

// Load returns the audit's schedule. Run both [Schedule.KeepTime] and [Schedule.Sync].
func Load(ctx context.Context, audit *storage.Run, line *timeline.Timeline) (*Schedule, error) {
	s := &Schedule{audit: audit, line: line, unread: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
	s.active.Store(storage.IndexMutes(nil))
	return s, s.read(ctx)
}

// Active returns the mutes that are active. It takes no lock.
func (s *Schedule) Active() *storage.MuteIndex { return s.active.Load() }

// Open returns the mutes that are active or scheduled, oldest first.
func (s *Schedule) Open() []storage.Mute {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.open)
}

// Refresh takes in what this broker has written. If that fails, Sync keeps trying.
func (s *Schedule) Refresh(ctx context.Context) {
	if err := s.read(ctx); err != nil {
		signal(s.unread)
	}
}

// ApplyPeerChanges notes whether the audit's mutes may have changed. It does not block.
func (s *Schedule) ApplyPeerChanges(changes storage.PeerChanges) {
	aboutMutes := func(n storage.Notice) bool { return n.Kind == storage.NoticeMutes }
	if changes.Rewound || slices.ContainsFunc(changes.Notices, aboutMutes) {
		signal(s.unread)
	}
}

// Sync reads the audit whenever it may differ, until ctx ends.
func (s *Schedule) Sync(ctx context.Context) {
	var warnings throttle.Throttle
	for {
		select {
		case <-s.unread:
		case <-ctx.Done():
			return
		}
		err := s.read(ctx)
		if err == nil || ctx.Err() != nil {
			continue
		}
		if _, due := warnings.Allow("", warnEvery); due {
			s.line.Log.Error("the mutes may differ from the audit's; trying again", "error", err)
		}
		clock.Sleep(ctx, retryPause)
		signal(s.unread)
	}
}

// KeepTime begins and ends mutes, also while the audit is away, until ctx ends.
func (s *Schedule) KeepTime(ctx context.Context) {
	for {
		var due <-chan time.Time
		s.mu.Lock()
		wait := s.advance()
		if len(s.open) > 0 {
			due = time.After(wait)
		}
		s.mu.Unlock()
		select {
		case <-due:
		case <-s.changed:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Schedule) read(ctx context.Context) error {
	s.reading.Lock()
	defer s.reading.Unlock()
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	open, err := s.audit.OpenMutes(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = open
	s.advance()
	signal(s.changed)
	return nil
}

// advance brings the schedule up to now, and returns how soon to do so again. It needs mu held.
func (s *Schedule) advance() (wait time.Duration) {
	now, wait := s.audit.Now(), longestWait
	s.open = slices.DeleteFunc(s.open, func(m storage.Mute) bool { return m.StateAt(now) == storage.MuteEnded })
	var active []storage.Mute
	var ids []int64
	for _, m := range s.open {
		next := m.From
		if m.StateAt(now) == storage.MuteActive {
			active, ids, next = append(active, m), append(ids, m.ID), m.Until
		}
		wait = min(wait, next.Sub(now))
	}
	if slices.Equal(ids, s.activeIDs) {
		return wait
	}
	s.activeIDs = ids
	s.active.Store(storage.IndexMutes(active))
	s.line.Lock()
	defer s.line.Unlock()
	s.line.Events.Notify(event.MutesChanged{})
	return wait
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
