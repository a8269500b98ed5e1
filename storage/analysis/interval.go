package analysis

import (
	"time"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// An interval runs from one Unix millisecond up to, but excluding, another.
type interval struct{ from, to int64 }

// forever is the end of an interval that has none yet.
const forever = column.LastMilli

func (i interval) clip(to interval) interval { return interval{max(i.from, to.from), min(i.to, to.to)} }

func (i interval) empty() bool { return i.to <= i.from }

func (i interval) length() time.Duration {
	return time.Duration(max(i.to-i.from, 0)) * time.Millisecond
}

func (i interval) window() storage.Window {
	return storage.Window{Since: column.Instant(i.from), Until: column.Instant(i.to)}
}

const day = 24 * time.Hour

// resolve applies the defaults of w, of which length is that of the window.
func resolve(w storage.Window, length time.Duration) (interval, error) {
	w, err := w.Resolve(length)
	return interval{w.Since.UnixMilli(), w.Until.UnixMilli()}, err
}
