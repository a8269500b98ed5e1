package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// testdata/demo.txtar runs the demo itself.

func TestDemoFailsIfALiveDeviceWasDropped(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	require.NoError(t, seed(db))
	query(t, db, "update session_leases set client_id = 'thermostat', end_reason = 'timeout'")
	assert.ErrorContains(t, checkDemo(t.Context(), db), `thermostat should have ended by shutdown, but the audit says "timeout"`)
}
