package plugin

import (
	"cmp"
	"runtime/debug"
	"sync/atomic"
	"time"
	"unique"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/keepalive"
	"github.com/keepwatch/keepwatch/plugin/internal/socket"
	"github.com/keepwatch/keepwatch/storage"
)

// A session is one accepted connection and its lease. It goes through four
// steps, in this order, each once:
//
//	queued   in Hook.sessions, behind any earlier connection with its id
//	begun    that one is gone: Connected is emitted, and CONNACK follows
//	ended    the reason is settled: Ended is emitted, no more packets pass
//	left     the will is out and mochi is done: the next connection may begin
//
// Its reader is the goroutine on which mochi reads and handles its packets.
type session struct {
	hook     *Hook
	client   *mqtt.Client
	conn     conn // what mochi holds as the client's connection
	sock     socket.Socket
	out      outbox
	intake   intake
	pushback pushback
	ids      packetIDs

	lease *keepalive.Entry[watched]
	trial atomic.Pointer[keepalive.Entry[watched]] // only under ObserveOnly
	data  atomic.Pointer[dataWatch]                // only under a rule with PublishEvery

	longestGap atomic.Int64                // a time.Duration
	activity   atomic.Uint32               // the type of the last packet, and the handling bit
	accepted   atomic.Bool                 // mochi has sent CONNACK
	ousted     atomic.Bool                 // the next connection found this one still up
	tailed     bool                        // the tail was in place when it was queued
	nameless   bool                        // the broker made its client id up
	goodbye    atomic.Pointer[[]byte]      // the last packet to send; non-nil once ended
	will       atomic.Pointer[delayedWill] // waiting in mochi
	heir       atomic.Pointer[session]     // that is taking up its messages

	subscribing []wish        // to presence; the reader's own
	unheard     time.Duration // from the device's last bytes to the lease's last renewal; the wheel's own

	// The rest is guarded by hook.mu.
	prev       *session        // the connection ahead, until this one begins
	record     storage.Session // as last given to the audit
	began      time.Time
	allowed    time.Duration // the timeout before any rule
	trialLimit time.Duration
	ruleBook   *ruleBook
	treatment  unique.Handle[treatment]
	device     *device   // nil if it is left out of presence
	feed       *feed     // nil unless it has subscribed to presence
	cause      *TimedOut // what ends it, if that is a timeout other than keepalive
	hangUpSoon *time.Timer
	left       chan struct{} // made by whoever waits for it to leave, or else gone
}

// newSession takes charge of a client that has passed authentication.
func (h *Hook) newSession(cl *mqtt.Client) *session {
	s := &session{
		hook:     h,
		client:   cl,
		sock:     socket.Under(cl.Net.Conn),
		tailed:   h.tailed.Load(),
		nameless: cl.Properties.Props.AssignedClientID != "",
		record: storage.Session{
			ClientID:   cl.ID,
			Username:   string(cl.Properties.Username),
			RemoteAddr: cl.Net.Remote,
			Listener:   cl.Net.Listener,
			Protocol:   storage.Protocol(cl.Properties.ProtocolVersion),
		},
	}
	s.out.init(s, cl)
	s.conn.install(s, cl)
	s.activity.Store(handling | connectPacket)

	s.ruleBook = h.rules.Load()
	s.treatment = unique.Make(s.ruleBook.treat(cl.ID, s.record.Username))
	t := h.opts.terms(time.Duration(cl.State.Keepalive)*time.Second, s.record.Protocol, s.treatment.Value().maxSilence)
	if t.tell {
		cl.State.Keepalive, cl.State.ServerKeepalive = uint16(t.keepalive/time.Second), true // [MQTT-3.2.2-21]
	}
	s.lease = h.wheel.Watch(s, keepalive.Never)
	if h.opts.ObserveOnly {
		s.trial.Store(h.wheel.Watch(trial{s}, keepalive.Never))
	}
	s.agree(t.keepalive, h.applyPolicy(s.record, t))
	return s
}

// accept notes that CONNACK is out. If a later hook has put another keepalive in
// it, that is the one the device will keep.
func (s *session) accept() {
	s.accepted.Store(true)
	s.resumeSubscriptions()
	h, told := s.hook, time.Duration(s.client.State.Keepalive)*time.Second
	h.mu.Lock()
	r := s.record
	h.mu.Unlock()
	if told == r.Keepalive {
		return
	}
	timeout := h.applyPolicy(r, terms{keepalive: told, timeout: h.opts.timeout(told)})
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.open() {
		s.agree(told, timeout)
		s.checkpoint(s.describe())
	}
}

func (h *Hook) applyPolicy(s storage.Session, t terms) (timeout time.Duration) {
	s.Keepalive, s.Timeout = t.keepalive, t.timeout
	if h.opts.Policy == nil {
		return s.Timeout
	}
	defer func() {
		if v := recover(); v != nil {
			h.Log.Error("the policy panicked", "client", s.ClientID, "panic", v, "stack", string(debug.Stack()))
			timeout = s.Timeout
		}
	}()
	if timeout = h.opts.Policy(s); timeout < 0 {
		h.Log.Error("the policy returned a negative timeout", "client", s.ClientID, "timeout", timeout)
		return s.Timeout
	}
	return timeout
}

// The methods below need hook.mu, once the session is queued.

func (s *session) agree(keepalive, timeout time.Duration) {
	s.record.Keepalive = keepalive
	if s.hook.opts.ObserveOnly {
		s.enforce(scale(keepalive, mqttMultiplier))
	}
	s.allowed = timeout
	s.setTimeout(s.treatment.Value().tighten(timeout))
}

// setTimeout holds the session to timeout, or under ObserveOnly tries it out.
func (s *session) setTimeout(timeout time.Duration) {
	timeout = (timeout + time.Millisecond - 1).Truncate(time.Millisecond) // the audit's unit
	if timeout < 0 {
		timeout = Unlimited // it overflowed
	}
	trial := s.trial.Load()
	if trial == nil {
		s.enforce(timeout)
		return
	}
	if plain := s.record.Timeout; plain != Unlimited && timeout >= plain {
		timeout = Unlimited // plain keepalive gets there first
	}
	s.trialLimit = timeout
	trial.SetTimeout(timeout)
}

func (s *session) enforce(timeout time.Duration) {
	s.record.Timeout = timeout
	s.lease.SetTimeout(timeout)
	s.out.setLimit(max(timeout, cmp.Or(s.hook.opts.WriteTimeout, defaultWriteTimeout)))
	// Go turns TCP keepalive on, which would drop a device that sleeps for
	// 150 s of a longer lease. Without a lease it is all that finds a dead peer.
	s.sock.SetProbing(timeout == Unlimited)
}

func (s *session) ended() bool { return s.goodbye.Load() != nil }
func (s *session) open() bool  { return !s.began.IsZero() && !s.ended() }

// begin grants the lease, unless it has been.
func (s *session) begin() {
	if !s.began.IsZero() {
		return
	}
	h := s.hook
	s.prev = nil
	s.began = h.calendar.now()
	s.record.ID, s.record.Node = h.nextID(), h.node
	s.followRules()
	s.record = s.describe()
	h.openCount++
	h.emit(Connected{s.record})
	h.presence.attach(s)
}

// describe returns the session as it is now.
func (s *session) describe() storage.Session {
	r := s.record
	r.ConnectedAt = s.hook.calendar.date(s.began)
	r.LastSeenAt = r.ConnectedAt.Add(max(s.lease.LastSeen().Sub(s.began), 0))
	r.Group, r.Tool = s.treatment.Value().group, s.nameless || s.treatment.Value().ignore
	r.LastPacket, r.LongestGap = s.lastPacket(), time.Duration(s.longestGap.Load())
	return r
}

func (s *session) checkpoint(r storage.Session) {
	s.record = r
	if audit := s.hook.audit; audit != nil {
		audit.Renewed(r)
	}
}
