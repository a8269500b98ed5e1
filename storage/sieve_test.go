package storage_test

import (
	"bytes"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

func TestARefusedRecordDoesNotStopTheOthers(t *testing.T) {
	a := newAudit(t)
	for _, table := range []string{"session_leases", "timeouts", "device_states"} {
		a.exec(`ALTER TABLE ` + a.Source().Dialect.Stored(table, 2) + ` ADD COLUMN vetted integer CONSTRAINT no_intruders CHECK (client_id <> 'intruder')`)
	}
	var log bytes.Buffer
	run := a.start(storage.RunOptions{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	for i := range 300 {
		s := newSession(run, epoch)
		if i == 77 {
			s.ClientID = "intruder"
		}
		cut(run, s)
		run.DeviceChanged(storage.Device{ClientID: s.ClientID, State: storage.Offline, SessionID: s.ID})
	}
	flush(t, run)
	assert.Equal(t, storage.Health{Lost: 3, Refused: 3}, run.Health())
	assert.Equal(t, "3", a.value(`SELECT lost_records FROM broker_runs`))

	begin(run, epoch)
	require.NoError(t, run.Stop(t.Context()))
	assert.Equal(t, "300", a.value(`SELECT count(*) FROM session_leases`))
	assert.Equal(t, "299", a.value(`SELECT count(*) FROM timeouts`))
	assert.Equal(t, "299", a.value(`SELECT count(*) FROM devices`))
	assert.Equal(t, "3", a.value(`SELECT lost_records FROM broker_runs`))
	assert.Regexp(t, "refuses some audit records.*no_intruders", log.String())
	assert.NotContains(t, log.String(), "queue was full")
}
