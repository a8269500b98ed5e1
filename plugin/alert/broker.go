package alert

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/internal/peertext"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/plugin/alert/internal/triage"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// This file finds the troubles of brokers.

const (
	// sampleEvery is how often the broker's health is read from memory, if an entry wants
	// it. A disk or a database that hangs gives no signal to wait on.
	sampleEvery = time.Second
	// maxLag is how long a record may wait before the audit counts as failing.
	maxLag = 10 * time.Second
	// minStall is the shortest stall that is told, however short the hold-down.
	minStall = 3 * time.Second
	// recently is how long before a desk opened a crash may have ended, and still be told.
	recently = time.Minute
)

// The prefixes of the troubles' keys.
const (
	failingKey = "failing/"
	stallKey   = "stall/"
	crashKey   = "crash/"
)

// What a broker can fail to write.
const (
	itsAudit = "its audit"
	itsState = "its MQTT state"
)

type brokerWatch struct {
	sampler *time.Timer
	gone    map[int64]bool // the runs to keep an eye on, and what was last known of each
	lapseAt time.Time      // when a dead peer is given up on, or zero
}

// Well returns nil while the broker can write its audit and its MQTT state, and otherwise
// what is wrong.
func (a *Alerter) Well() error { return errors.Join(a.auditErr(), a.stateErr()) }

func (a *Alerter) auditErr() error {
	health := a.hook.Health()
	if health.Err == nil && health.Lag > maxLag {
		return fmt.Errorf("records have waited for %s to be written", wording.Duration(health.Lag))
	}
	return health.Err
}

func (a *Alerter) stateErr() error {
	if a.persistence == nil {
		return nil
	}
	return a.persistence()
}

func (t *term) watchesBrokers() bool {
	return slices.ContainsFunc(t.desks, func(d *desk) bool { return slices.Contains(d.entry.kinds(), storage.AlertBroker) })
}

func (t *term) sample() {
	now := t.now()
	var failing []triage.Trouble
	for what, err := range map[string]error{itsAudit: t.auditErr(), itsState: t.stateErr()} {
		if err != nil {
			failing = append(failing, cannotWrite(t.hook.Node(), what, "The cause: "+peertext.Clip(err.Error()), now))
		}
	}
	for _, node := range t.failing.nodes() {
		failing = append(failing, cannotWrite(node, itsState, "Its log has the cause.", now))
	}
	for _, d := range t.desks {
		d.Troubles(failingKey, failing, now)
	}
	if !t.watchesBrokers() {
		return
	}
	for run, gone := range t.brokers.gone {
		if t.run.PeerGone(run) != gone {
			t.brokers.gone[run] = !gone
			t.askAudit()
		}
	}
	if at := t.brokers.lapseAt; !at.IsZero() && now.After(at) {
		t.brokers.lapseAt = time.Time{}
		t.askAudit()
	}
	t.brokers.sampler.Reset(sampleEvery)
}

func cannotWrite(node, what, detail string, now time.Time) triage.Trouble {
	name := brokerName(node)
	return triage.Trouble{
		Key: failingKey + node + "/" + what, Since: now, Detail: detail,
		Text:  fmt.Sprintf("The %s cannot write %s. That began", name, what),
		Label: fmt.Sprintf("The failure of the %s to write %s", name, what),
	}
}

func (t *term) stalled(d *desk, s storage.Stall, now time.Time) {
	if s.Duration < minStall {
		return
	}
	name := brokerName(t.hook.Node())
	d.Trouble(triage.Trouble{
		Key: fmt.Sprint(stallKey, s.EndedAt.UnixMilli()), Since: s.EndedAt.Add(-s.Duration), Until: s.EndedAt,
		Text:   fmt.Sprintf("The %s stalled for %s", name, wording.Duration(s.Duration)),
		Detail: "It could hear no device meanwhile, and is running again.",
		Label:  "The stall of the " + name,
	}, now)
}

// findCrashes hands the desks the crashes that they have yet to tell or to resolve. It takes
// the mutex itself.
func (t *term) findCrashes(ctx context.Context) error {
	crashes, running, err := analysis.Of(t.store).Crashes(ctx, t.now())
	if err != nil {
		return err
	}
	crashes = slices.DeleteFunc(crashes, func(c analysis.Crash) bool {
		return !c.OverAt.IsZero() && c.OverAt.Before(t.started.Add(-recently))
	})
	finished, err := t.finishedCrashes(ctx, crashes)
	if err != nil {
		return err
	}
	t.locked(func() {
		t.keepAnEyeOn(running, crashes)
		for _, d := range t.desks {
			var troubles []triage.Trouble
			for _, c := range crashes {
				trouble := t.troubleOf(c)
				old := !c.OverAt.IsZero() && c.OverAt.Before(d.opened.Add(-recently))
				if !old && !finished[[2]string{d.entry.Name, trouble.Key}] && !d.crashes[trouble.Key] {
					troubles, d.crashes[trouble.Key] = append(troubles, trouble), !c.OverAt.IsZero()
				}
			}
			d.Troubles(crashKey, troubles, t.now())
			d.Troubles(stallKey, nil, t.now()) // another run may have left one open
		}
	})
	return nil
}

// finishedCrashes returns, by entry and key, those that have been told and resolved.
func (t *term) finishedCrashes(ctx context.Context, crashes []analysis.Crash) (map[[2]string]bool, error) {
	finished := map[[2]string]bool{}
	if len(crashes) == 0 {
		return finished, nil
	}
	first := slices.MinFunc(crashes, func(a, b analysis.Crash) int { return a.At.Compare(b.At) })
	for a, err := range t.store.Alerts(ctx, storage.AlertQuery{Kind: storage.AlertBroker, Since: first.At}) {
		if err != nil {
			return nil, err
		}
		finished[[2]string{a.Name, triage.TroubleKey(a)}] = a.Resolved()
	}
	return finished, nil
}

func (t *term) keepAnEyeOn(running []int64, crashes []analysis.Crash) {
	t.brokers.gone, t.brokers.lapseAt = map[int64]bool{}, time.Time{}
	if !t.shared() {
		return
	}
	for _, run := range running {
		t.brokers.gone[run] = false
	}
	for _, c := range slices.Backward(crashes) {
		if c.OverAt.IsZero() { // it may only have been cut off
			t.brokers.gone[c.Run], t.brokers.lapseAt = t.run.PeerGone(c.Run), c.At.Add(analysis.CrashLapse)
		}
	}
}

func (t *term) troubleOf(c analysis.Crash) triage.Trouble {
	name := brokerName(c.Node)
	trouble := triage.Trouble{
		Key: fmt.Sprint(crashKey, c.Run, "/", c.At.UnixMilli()), Incident: c.Incident, Since: c.At, Until: c.OverAt, Sudden: true,
		Text: fmt.Sprintf("The %s crashed", name), Detail: "A broker is running in its place.", Label: "The outage of the " + name,
	}
	switch {
	case c.OverAt.IsZero():
		trouble.Text, trouble.Detail = fmt.Sprintf("The %s died, or lost its database,", name), "Its devices must connect to another."
	case !t.shared():
		trouble.Detail = "It is running again."
	}
	return trouble
}

func brokerName(node string) string {
	if node == "" {
		return "broker"
	}
	return "broker " + wording.Quote(node)
}
