package storage

// The kinds of [Notice] by which brokers keep each other's alerts up to date. They name
// no client. Those about an alert have its id in place of a session's.
const (
	NoticeFired    NoticeKind = "fired"
	NoticeResolved NoticeKind = "resolved"
	NoticeClosure  NoticeKind = "closure" // an incident has been closed
	NoticeStarted  NoticeKind = "started" // a broker has
)

// PeerGone reports whether another run has stopped or been closed out. It does no I/O.
func (r *Run) PeerGone(run int64) bool { return r.mode.Gone(run) }

// ID returns the run's id in the table broker_runs.
func (r *Run) ID() int64 { return r.id }
