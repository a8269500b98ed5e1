package api

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage/analysis"
)

type incidentJSON struct {
	ID           string
	MissingCount int     `json:"missing_count"`
	ClosedBy     *string `json:"closed_by"`
}

func TestOneIncident(t *testing.T) { onBothEngines(t, testOneIncident) }

func testOneIncident(t *testing.T, f *fixture) {
	for _, id := range []string{"a", "b", "c"} {
		f.timeOut(id)
	}
	f.connect("a")
	f.settle(1)
	open := get[whole[incidentJSON]](f, "incidents?open=true").Items
	require.Len(t, open, 1)
	id := open[0].ID
	assert.Equal(t, incidentJSON{ID: id, MissingCount: 2}, get[incidentJSON](f, "incident?id="+id))

	type device struct {
		ID   string `json:"client_id"`
		Fate string
	}
	devices := func(query string) []device { return get[whole[device]](f, "incident-devices?id="+id+query).Items }
	assert.Equal(t, []device{{"b", "missing"}, {"c", "missing"}, {"a", "returned"}}, devices(""))
	assert.Equal(t, []device{{"c", "missing"}}, devices("&fate=missing&cursor=1"))

	assert.ErrorIs(t, f.client.CloseIncident(t.Context(), "run-99"), analysis.ErrUnknownIncident)
	require.NoError(t, f.client.CloseIncident(t.Context(), id))
	assert.ErrorIs(t, f.client.CloseIncident(t.Context(), id), analysis.ErrIncidentEnded)
	assert.Empty(t, get[whole[incidentJSON]](f, "incidents?open=true").Items)
	assert.Equal(t, new("anonymous"), get[incidentJSON](f, "incident?id="+id).ClosedBy)
}

func TestAnUnknownGroupIsRefused(t *testing.T) {
	f := newFixture(t)
	for _, route := range []string{"devices", "sessions", "timeouts", "incidents"} {
		assert.Equal(t, "unknown_group", refusal(t, serve(f, local(http.MethodGet, route+"?group=site-a", ""))).Code, route)
	}
}
