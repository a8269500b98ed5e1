package storage_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

func (a *audit) alertIDs(q storage.AlertQuery) (ids []int64) {
	for alert, err := range a.Alerts(a.t.Context(), q) {
		require.NoError(a.t, err)
		ids = append(ids, alert.ID)
	}
	return ids
}

func TestAlertsAreFoundAndOnlyFinishedOnesPruned(t *testing.T) {
	a := newAudit(t)
	alert := func(id int64, resolved time.Time, state storage.DeliveryState, devices ...string) storage.AlertChange {
		return storage.AlertChange{Alert: storage.Alert{
			ID: id, Name: "on-call", Kind: storage.AlertOffline, Group: "site", Devices: devices, Key: "k", Text: "t", Link: "l", Node: "n",
			Since: epoch, FiredAt: epoch.Add(time.Minute), ResolvedAt: resolved,
			Deliveries: []storage.Delivery{{AlertID: id, Receiver: "webhook", Event: storage.AlertFiring, State: state, Attempts: 1, TriedAt: epoch}},
		}}
	}
	over := epoch.Add(time.Hour)
	changes := []storage.AlertChange{
		alert(1, over, storage.DeliveryDelivered, "a", "b"),
		alert(2, over, storage.DeliveryPending, "b"),
		alert(3, time.Time{}, storage.DeliveryDelivered, "c"),
	}
	run := a.start(storage.RunOptions{})
	require.NoError(t, run.SaveAlerts(t.Context(), changes, true))

	unfinished, err := run.BecomeSender(t.Context(), nil)
	require.NoError(t, err)
	assert.Equal(t, []storage.Alert{changes[1].Alert, changes[2].Alert}, unfinished)
	assert.Equal(t, []int64{3}, a.alertIDs(storage.AlertQuery{Open: true}))
	assert.Equal(t, []int64{2}, a.alertIDs(storage.AlertQuery{Undelivered: true, Group: "site", Name: "on-call"}))
	assert.Equal(t, []int64{2, 1}, a.alertIDs(storage.AlertQuery{ClientID: "b"}))
	assert.Equal(t, []int64{3}, a.alertIDs(storage.AlertQuery{Since: over.Add(time.Second)}))
	assert.Empty(t, a.alertIDs(storage.AlertQuery{Until: epoch}))
	assert.Empty(t, a.alertIDs(storage.AlertQuery{Kind: storage.AlertBroker}))

	_, err = a.Prune(t.Context(), time.Now(), nil)
	require.NoError(t, err)
	assert.Equal(t, []int64{3, 2}, a.alertIDs(storage.AlertQuery{}))
	assert.Equal(t, "2, 3", a.values(`SELECT alert_id FROM alert_devices ORDER BY 1`))
	assert.Equal(t, "2, 3", a.values(`SELECT alert_id FROM alert_deliveries ORDER BY 1`))
}

func TestLongListsOfAlertsKeepTheirLimit(t *testing.T) {
	a := newAudit(t)
	changes := make([]storage.AlertChange, 450)
	for i := range changes {
		changes[i].Alert = storage.Alert{ID: int64(i + 1), FiredAt: epoch}
	}
	require.NoError(t, a.start(storage.RunOptions{}).SaveAlerts(t.Context(), changes, true))
	for limit, want := range map[int]int{0: 450, 1: 1, 200: 200, 201: 201, 400: 400, 1000: 450} {
		ids := a.alertIDs(storage.AlertQuery{Page: storage.Page{Limit: limit}})
		require.Len(t, ids, want)
		assert.EqualValues(t, 451-want, ids[want-1])
	}
}
