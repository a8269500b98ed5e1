package timeline

import (
	"iter"
	"runtime"
)

// Work on many things is done in steps, so that no timeout waits for all of it.

// stepsPerTurn take about a millisecond.
const stepsPerTurn = 256

// InSteps calls f for each of many things, with the mutex held for one at a time. It
// also gives way to other goroutines, or a timer that is due would wait until Go
// preempts it.
func InSteps[T any](t *Timeline, all iter.Seq[T], f func(T)) {
	steps := 0
	for v := range all {
		t.Lock()
		f(v)
		t.Unlock()
		steps++
		if steps%stepsPerTurn == 0 {
			runtime.Gosched()
		}
	}
}

// A Sweep is [InSteps] for a caller that holds the mutex, and so cannot wait. It takes the
// first steps at once, and some more at each turn of the wheel. The mutex guards it, and
// the zero value has nothing left to do.
type Sweep[T any] struct {
	rest  []T
	step  func(T)
	alarm Alarm
}

// Start calls step for each of all, in place of the steps that were left.
func (s *Sweep[T]) Start(t *Timeline, all []T, step func(T)) {
	s.rest, s.step = all, step
	s.turn(t)
}

func (s *Sweep[T]) turn(t *Timeline) {
	s.take(stepsPerTurn)
	if len(s.rest) > 0 {
		s.alarm.Set(t, 0, func() { s.turn(t) })
	}
}

func (s *Sweep[T]) take(n int) {
	for ; n > 0 && len(s.rest) > 0; n-- {
		next := s.rest[0]
		s.rest = s.rest[1:]
		s.step(next)
	}
	if len(s.rest) == 0 {
		s.Stop()
	}
}

// Finish takes all the steps that are left.
func (s *Sweep[T]) Finish() { s.take(len(s.rest)) }

// Stop drops the steps that are left.
func (s *Sweep[T]) Stop() {
	s.rest, s.step = nil, nil
	s.alarm.Stop()
}
