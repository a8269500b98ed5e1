package alert_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/pgtest"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// These tests have a store, and so run in real time. That nothing else was told shows in
// which message comes next.

var (
	promptly = alert.Entry{For: alert.AtOnce}
	depot    = []plugin.Rule{{ClientID: "d*", Group: "depot"}}
)

func TestRestartRepeatsNothingAndAClosedIncidentStaysClosed(t *testing.T) {
	t.Parallel()
	p, db := newPhone(), newFile(t)
	var b *broker
	var store *storage.Store
	restart := func() {
		if b != nil {
			b.stop()
			require.NoError(t, store.Close())
		}
		store = open(t, db)
		b = start(t, plugin.Options{Store: store, Rules: depot}, p.gets(alert.Entry{For: time.Second}))
	}
	restart()
	b.lose("d1", "d2", "d3")
	fired := p.next(t, "depot: 3 devices lost their connections")

	restart()
	b.lose("a")
	p.next(t, "a is offline")
	incidents, err := analysis.Of(store).Incidents(t.Context(), analysis.IncidentQuery{Group: "depot"})
	require.NoError(t, err)
	require.NoError(t, analysis.Of(store).CloseIncident(t.Context(), incidents[0].ID, "ana"))
	b.As(plugin.Actor{Name: "ana"}).Record(storage.ActionCloseIncident, storage.TargetIncident, incidents[0].ID, "")
	assert.Equal(t, fired.ID, p.next(t, "depot: closed by an operator").ID)

	restart()
	b.lose("b")
	p.next(t, "b is offline")
	require.NoError(t, b.Forget("a"))
	p.next(t, "a: forgotten")
}

func TestMutedDeviceIsToldWhenTheMuteEnds(t *testing.T) {
	t.Parallel()
	p := newPhone()
	b := start(t, plugin.Options{Store: open(t, newFile(t))}, p.gets(promptly))
	a, target := b.connect("a"), storage.MuteTarget{ClientID: "a"}
	_, err := b.Mute(t.Context(), storage.MuteRequest{MuteTarget: target, For: time.Hour})
	require.NoError(t, err)
	a.Close()
	b.lose("b")
	p.next(t, "b is offline")
	_, err = b.Unmute(t.Context(), target)
	require.NoError(t, err)
	p.next(t, "a is offline")
}

func TestOneBrokerTellsAndAnotherTakesOver(t *testing.T) {
	t.Parallel()
	p, db := newPhone(), pgtest.URL(t)
	first := start(t, plugin.Options{Store: open(t, db), Node: "first"}, p.gets(promptly))
	first.lose("a")
	fired := p.next(t, "a is offline")

	second := start(t, plugin.Options{Store: open(t, db), Node: "second"}, p.gets(promptly))
	watcher := second.connect("watcher")
	require.NoError(t, watcher.Subscribe(alert.Topic+"#", 0))
	second.lose("b")
	told := p.next(t, "b is offline")
	assert.Equal(t, "first", told.Node)
	for topic := ""; topic != fmt.Sprint(alert.Topic, told.ID); {
		pk, err := watcher.Receive()
		require.NoError(t, err)
		topic = pk.TopicName
	}

	first.stop()
	second.connect("a")
	assert.Equal(t, fired.ID, p.next(t, "a is back").ID)
}

func TestSenderThatLosesItsEntriesLetsAnotherTell(t *testing.T) {
	t.Parallel()
	p, db := newPhone(), pgtest.URL(t)
	first := start(t, plugin.Options{Store: open(t, db), Node: "first"}, p.gets(promptly))
	first.lose("a")
	p.next(t, "a is offline")
	second := start(t, plugin.Options{Store: open(t, db), Node: "second"}, p.gets(promptly))

	require.NoError(t, first.alerter.Reload(alert.Options{}))
	p.next(t, "a: no longer watched")
	assert.Equal(t, "second", p.next(t, "a is offline").Node)

	require.NoError(t, first.alerter.Reload(p.gets(promptly)))
	require.NoError(t, second.alerter.Reload(alert.Options{}))
	p.next(t, "a: no longer watched")
	assert.Equal(t, "first", p.next(t, "a is offline").Node)
}

func TestPeerThatLosesTheDatabaseIsTold(t *testing.T) {
	t.Parallel()
	p, db := newPhone(), pgtest.URL(t)
	first := start(t, plugin.Options{Store: open(t, db), Node: "first"}, p.gets(promptly))
	first.lose("a")
	p.next(t, "a is offline")

	link := pgtest.NewLink(t, db)
	second := start(t, plugin.Options{Store: open(t, link.URL), Node: "second"}, p.gets(promptly))
	second.lose("b")
	p.next(t, "b is offline")
	link.Cut()
	p.next(t, "broker second died, or lost its database")
	link.Mend()
	p.next(t, "The outage of the broker second is over")
}

func TestPeerThatCannotWriteItsStateIsTold(t *testing.T) {
	t.Parallel()
	p, db := newPhone(), pgtest.URL(t)
	first := start(t, plugin.Options{Store: open(t, db), Node: "first"}, p.gets(promptly))
	first.lose("a")
	p.next(t, "a is offline")

	var mended atomic.Bool
	opts := p.gets(promptly)
	opts.Persistence = func() error { return map[bool]error{false: errors.New("disk full")}[mended.Load()] }
	start(t, plugin.Options{Store: open(t, db), Node: "second"}, opts)
	fired := p.next(t, "broker second cannot write its MQTT state")
	mended.Store(true)
	assert.Equal(t, fired.ID, p.next(t, "is over").ID)
}

func TestAlertsGoOutWhileTheAuditFails(t *testing.T) {
	t.Parallel()
	p, link := newPhone(), pgtest.NewLink(t, pgtest.URL(t))
	b := start(t, plugin.Options{Store: open(t, link.URL), Node: "only"}, p.gets(promptly))
	b.lose("a")
	p.next(t, "a is offline")
	c := b.connect("b")
	link.Cut()
	defer link.Mend()
	c.Close()
	var texts string
	for range 2 {
		texts += p.next(t, "").Text
	}
	assert.Contains(t, texts, "b is offline")
	assert.Contains(t, texts, "cannot write its audit")
	assert.Error(t, b.alerter.Well())
}

func TestMissedEventLosesNoAlert(t *testing.T) {
	t.Parallel()
	p := newPhone()
	b := start(t, plugin.Options{}, p.gets(promptly))
	b.lose("a")
	p.next(t, "a is offline")

	resume := alert.Block(b.alerter)
	b.connect("the event that it is stuck on")
	for b.Stats().MissedEvents == 0 {
		b.Announce(alert.Alert{}, nil, true)
	}
	b.connect("b")
	require.NoError(t, b.Kick("b"))
	resume()
	p.next(t, "b is offline")
}
