package api

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func TestLaterPagesOfUptimeHaveTheFirstOnesWindow(t *testing.T) {
	f := newFixture(t)
	f.connect("a")
	f.connect("b")
	f.settle(2)
	type answer struct {
		Since time.Time `json:"since_at"`
		Until time.Time `json:"until_at"`
		Next  *string
	}
	for _, window := range []string{"", "&since=1h", "&month=this"} {
		first := get[answer](f, "fleet-uptime?limit=1"+window)
		require.NotNil(t, first.Next)
		time.Sleep(2 * time.Millisecond)
		second := get[answer](f, "fleet-uptime?limit=1&cursor="+*first.Next+window)
		assert.Equal(t, answer{Since: first.Since, Until: first.Until}, second, window)
	}
}

func TestAnIncidentThatEndsBetweenPagesHidesNoOther(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.hook.SetRules([]plugin.Rule{{ClientID: "a*", Group: "a"}, {ClientID: "b*", Group: "b"}}))
	for _, id := range []string{"a1", "a2", "a3", "b1", "b2", "b3"} {
		f.timeOut(id)
	}
	f.settle(0)
	type answer struct {
		Items []incidentJSON
		Next  *string
	}
	all := get[answer](f, "incidents?open=true").Items
	require.Len(t, all, 2)

	first := get[answer](f, "incidents?open=true&limit=1")
	time.Sleep(2 * time.Millisecond)
	require.NoError(t, analysis.Of(f.store).CloseIncident(t.Context(), first.Items[0].ID, "test"))
	second := get[answer](f, "incidents?open=true&limit=1&cursor="+*first.Next)
	assert.Equal(t, all, append(first.Items, second.Items...))
}
