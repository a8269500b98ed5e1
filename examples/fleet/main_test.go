package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachTroubleShows(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))
	for _, story := range []string{
		`"meter-good" +plant-room +online`,
		`"meter-stuck" +plant-room +stale(?s:.*)"meter-stuck" +plant-room +online`,
		`"gateway" +offline timeout`,
		`"legacy-plc" +offline timeout`,
		`"battery-door" +sleeping(?s:.*)"battery-door" +overdue`,
		`"loose-cable" +offline connection_lost flapping`,
		`"cloned" +online +id_conflict with 127`,
	} {
		assert.Regexp(t, story, out.String())
	}
	assert.NotContains(t, out.String(), "dashboard")
	assert.NotRegexp(t, `"cloned" +offline taken_over`, out.String())
}
