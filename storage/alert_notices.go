package storage

// The kinds of [Notice] by which brokers keep each other's alerts up to date. They name
// no client. Those about an alert have its id in place of a session's, and those about the
// MQTT state have the broker's name in place of a client's.
const (
	NoticeFired    NoticeKind = "fired"
	NoticeResolved NoticeKind = "resolved"
	NoticeClosure  NoticeKind = "closure"  // an incident has been closed
	NoticeStarted  NoticeKind = "started"  // a broker has
	NoticeResigned NoticeKind = "resigned" // the sender has, so another is to take over

	NoticeStateFailing NoticeKind = "state_failing" // a broker cannot write its MQTT state
	NoticeStateWell    NoticeKind = "state_well"    // it can again
)

// PeerGone reports whether another run has stopped or been closed out. It does no I/O.
func (r *Run) PeerGone(run int64) bool { return r.mode.Gone(run) }

// ID returns the run's id in the table broker_runs.
func (r *Run) ID() int64 { return r.id }
