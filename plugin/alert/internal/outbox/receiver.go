package outbox

import (
	"context"
	"time"

	"github.com/keepwatch/keepwatch/storage"
)

// A Receiver is somewhere that alerts are sent.
type Receiver interface {
	// Name tells it from the other receivers of its entry, as in "webhook". It is
	// recorded and shown, so it holds no secret.
	Name() string

	// Send delivers one message: that the alert is resolved if it is, and otherwise that
	// it is firing. It returns when the context ends. After an error, which is recorded
	// and shown, the message is sent again later.
	Send(context.Context, storage.Alert) error
}

// A Repeater is a [Receiver] that forgets an open alert unless it is reminded.
type Repeater interface {
	Receiver
	RepeatEvery() time.Duration
	Repeat(ctx context.Context, open []storage.Alert) error
}

// A BusyError is the answer of a receiver that has asked to be left alone for a while.
type BusyError struct {
	Err        error
	RetryAfter time.Duration
}

func (e *BusyError) Error() string { return e.Err.Error() }
func (e *BusyError) Unwrap() error { return e.Err }

// A Pinger is told regularly that all is well.
type Pinger interface {
	Ping(context.Context) error
}
