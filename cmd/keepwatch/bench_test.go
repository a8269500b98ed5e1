package main

import (
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// BenchmarkExport times exports of 1,000,000 timeouts beside the sqlite3 shell's.
func BenchmarkExport(b *testing.B) {
	db := tempDB(b)
	require.NoError(b, seed(db))
	query(b, db, `
		delete from timeouts;
		insert into timeouts (id, session_id, client_id, kind, timeout_ms, last_seen_at, last_packet,
			timed_out_at, silent_ms, remote_addr, enforced, node)
		select value, value, 'site-a/gw-' || (value % 100000), 'keepalive', 15000,
			datetime(1790000000 + value, 'unixepoch') || '.000', 'PINGREQ',
			datetime(1790000015 + value, 'unixepoch') || '.004', 15004, '10.0.4.7:50000', 1, 'a'
		from generate_series(1, 1000000)`)

	for _, format := range []string{"csv", "json"} {
		b.Run(format+"/keepwatch", func(b *testing.B) {
			for b.Loop() {
				require.Zero(b, run(b.Context(), []string{"timeouts", "--db", db, "--format", format}, io.Discard, os.Stderr))
			}
		})
		b.Run(format+"/sqlite3", func(b *testing.B) {
			for b.Loop() {
				shell := exec.Command(testtool.Need(b, "sqlite3", "sqlite3"), "-"+format, db, "select * from timeouts order by id desc")
				require.NoError(b, shell.Run())
			}
		})
	}
}
