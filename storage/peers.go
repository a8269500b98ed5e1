package storage

// Peers are the other brokers on a run's database. On a file there are none.
type Peers interface {
	// Follow has f called about ten times a second, even when nothing has changed, until
	// the run stops. The first call covers all that has happened since the run began.
	// On a file, f is never called.
	Follow(f func(PeerChanges))
	// InStep reports whether the run knows what its peers know: it has just read their
	// changes, and they have had time to write after any outage.
	InStep() bool
	// Notify sends them a notice.
	Notify(Notice)
}

// Peers returns the other brokers.
func (r *Run) Peers() Peers { return r.mode }

// PeerChanges are what other brokers have written since they were last read.
type PeerChanges struct {
	Notices []Notice      // to be acted on first
	Devices []KnownDevice // by rising Seq
	CutOff  bool          // the database did not answer, so there may be more
	Rewound bool          // it has lost writes of this run, as in a failover, so the run should repeat what it can
}

// A Notice asks every broker to do something about a device, unless it has had a
// later session than the one named.
type Notice struct {
	Kind      NoticeKind
	ClientID  string
	SessionID int64
}

// NoticeKind says what a [Notice] asks for.
type NoticeKind string

// The kinds of notice.
const (
	NoticeKick   NoticeKind = "kick"
	NoticeForget NoticeKind = "forget"
	NoticeIgnore NoticeKind = "ignore"
)

// Kick asks the broker that has an open session to end it.
func (r *Run) Kick(s Session) { r.mode.Notify(Notice{NoticeKick, s.ClientID, s.ID}) }
