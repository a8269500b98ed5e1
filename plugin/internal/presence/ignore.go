package presence

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/rules"
	"github.com/keepwatch/keepwatch/storage"
)

// A device that a rule begins to ignore leaves presence, but its state is kept aside, so
// that it returns when the rule goes. A client that was never a device is not kept.

// readTimeout bounds the wait of a reload for the database.
const readTimeout = 5 * time.Second

// leaveOut takes a device that the rules ignore out of presence, here and elsewhere.
func (t *Table) leaveOut(d *device) {
	known := t.setAside(d)
	t.recordMove(known.ClientID, d, inGroup(known.Group), outside)
	if audit := t.config.Audit; audit != nil {
		audit.DeviceIgnored(known)
		audit.Peers().Notify(storage.Notice{Kind: storage.NoticeIgnore, ClientID: known.ClientID, SessionID: known.SessionID})
	}
}

// setAside moves d to the ignored devices, and returns what is kept of it.
func (t *Table) setAside(d *device) storage.Device {
	known := t.describeNow(d)
	gone := t.remove(d)
	t.line.Events.Notify(gone)
	known.Seq, known.Flapping, known.RivalAddr = gone.Seq, false, ""
	t.ignored[known.ClientID] = known
	return known
}

// followIgnored keeps an ignored device up to date with r, if that is a session of its own.
func (t *Table) followIgnored(r storage.Session, policy rules.Policy) {
	known, ok := t.ignored[r.ClientID]
	if !ok || known.Username != r.Username || known.Gateway != "" || known.SessionID > r.ID {
		return
	}
	known.State, known.Reason, known.Since = storage.Offline, r.EndReason, r.EndedAt
	switch {
	case r.EndedAt.IsZero():
		known.State, known.Since = storage.Online, r.ConnectedAt
	case policy.WakeEvery != 0 && startsSleep(r.EndReason):
		known.State, known.Since, known.Excused = storage.Sleeping, r.LastSeenAt, 0
	}
	known.Seq, known.SessionID, known.Node, known.RemoteAddr, known.LastSeenAt = t.nextSeq(), r.ID, r.Node, r.RemoteAddr, r.LastSeenAt
	t.ignored[r.ClientID] = known
	if t.config.Audit != nil {
		t.config.Audit.DeviceIgnored(known)
	}
}

// loadIgnored reads the devices that earlier runs ignored, and takes back those that it can.
func (t *Table) loadIgnored(ctx context.Context) error {
	for known, err := range t.config.Audit.IgnoredDevices(ctx) {
		if err != nil {
			return err
		}
		t.seq, t.ignored[known.ClientID] = max(t.seq, known.Seq), known
		t.takeBack(known.ClientID)
	}
	return nil
}

// takeAllBack brings back the devices that the rules no longer ignore. It takes the mutex
// itself, for one at a time.
func (t *Table) takeAllBack() {
	t.line.Lock()
	ids := slices.Collect(maps.Keys(t.ignored))
	t.line.Unlock()
	if t.config.Shared && len(ids) > 0 {
		t.refreshIgnored()
	}
	for _, id := range ids {
		t.whileRunning(func() { t.takeBack(id) })
	}
}

// refreshIgnored reads what ignored devices have done at other brokers. It takes the
// mutex itself.
func (t *Table) refreshIgnored() {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	for read, err := range t.config.Audit.IgnoredDevices(ctx) {
		if err != nil {
			t.line.Log.Warn("ignored devices may come back in an earlier state", "error", err)
			return
		}
		t.whileRunning(func() {
			known, ok := t.ignored[read.ClientID]
			hasEnded := read.SessionID == known.SessionID && known.State.Connected()
			if ok && (read.SessionID > known.SessionID || hasEnded) {
				t.ignored[read.ClientID] = read
			}
		})
	}
}

// takeBack brings a device back, unless the rules still ignore it. One that is connected
// comes back with its session, at whichever broker has that.
func (t *Table) takeBack(id string) {
	known, ok := t.ignored[id]
	if !ok || known.State.Connected() || t.devices[id] != nil || t.ignores(known) {
		return
	}
	known.Seq = t.nextSeq()
	d := t.add(blankStatus(id))
	t.replace(d, statusOf(known))
	t.restore(d, storage.KnownDevice{Device: known, Ours: true})
	t.line.Events.Emit(t.changed(d))
	t.recordMove(id, d, outside, inGroup(known.Group))
	t.applyRules(d)
	t.resumeChild(d)
}

func (t *Table) ignores(known storage.Device) bool {
	if t.config.Rules.Inventory().Has(known.ClientID) {
		return false
	}
	client := rules.Client{ID: known.ClientID, Username: known.Username, RemoteAddr: known.RemoteAddr}
	if known.Gateway == "" {
		return t.config.Rules.Lookup(client).Ignore
	}
	client.ID = known.Gateway
	gateway := t.config.Rules.Gateway(client)
	return gateway.Child(known.ClientID, known.DataTopic).Ignore
}
