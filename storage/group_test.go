package storage_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func TestQueriesByGroup(t *testing.T) {
	s, ctx := newStory(t), t.Context()
	s.groups = map[string]string{"moved": "site-a", "other": "site-b"}
	was := s.stay("moved", "0", "1h", storage.EndTimeout)
	s.stay("other", "0", "1h", storage.EndTimeout)
	s.stay("loose", "0", "1h", storage.EndTimeout)
	s.groups["moved"] = "depot"
	s.stay("moved", "2h", "3h", storage.EndTimeout)
	s.flush()

	assert.Equal(t, []storage.Session{was}, s.sessions(storage.SessionQuery{Group: "site-a"}))
	assert.Equal(t, []storage.Session{was}, s.sessions(storage.SessionQuery{Group: "site-a", Since: at("0"), Until: at("9h")}))
	timeouts := s.timeouts(storage.TimeoutQuery{Group: "site-a"})
	require.Len(t, timeouts, 1)
	assert.Equal(t, was.ID, timeouts[0].SessionID)
	assert.Equal(t, timeouts, collect(t, s.TimeoutsAfter(ctx, 0, storage.TimeoutQuery{Group: "site-a"})))
	assert.Empty(t, must(s.Devices(ctx, storage.DeviceQuery{Group: "site-a"})).Devices, "it is known from the history alone")

	for _, err := range []error{
		drainRows(s.Sessions(ctx, storage.SessionQuery{Group: "Site_a"})),
		drainRows(s.Timeouts(ctx, storage.TimeoutQuery{Group: "Site_a"})),
		errOf(s.Devices(ctx, storage.DeviceQuery{Group: "Site_a"})),
		errOf(s.Incidents(ctx, analysis.IncidentQuery{Group: "Site_a"})),
	} {
		assert.EqualError(t, err, "Site_a is not a known group; did you mean site-a or site-b?")
	}
	assert.ErrorIs(t, s.CheckGroup(ctx, "\x00\xff"), storage.ErrUnknownGroup)
}
