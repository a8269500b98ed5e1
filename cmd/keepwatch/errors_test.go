package main

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMistakeIsOneLineAndLeavesNoFile(t *testing.T) {
	t.Parallel()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	busy := ln.Addr().String()
	dir := t.TempDir()
	db := filepath.Join(dir, "audit.db")

	for _, c := range []struct {
		want string
		args []string
	}{
		{"Did you mean this? timeouts", []string{"timeout"}},
		{"unknown flag: --nope", []string{"sessions", "--nope"}},
		{"year-month-day", []string{"timeouts", "--since=01/02/2027"}},
		{"is after --until", []string{"timeouts", "--since=1h", "--until=2h"}},
		{"want one of table, json, csv", []string{"timeouts", "--format=xml"}},
		{"want one of keepalive,", []string{"timeouts", "--kind=nap"}},
		{"want one of timeout,", []string{"sessions", "--reason=bored"}},
		{"[open reason]", []string{"sessions", "--open", "--reason=kicked"}},
		{"want a number of rows", []string{"sessions", "--limit=-1"}},
		{"FILE", []string{"backup"}},
		{db, []string{"timeouts", "--db", db}},
		{db, []string{"sessions", "--db", db}},
		{db, []string{"prune", "--older-than=7d", "--db", db}},
		{db, []string{"backup", db + ".copy", "--db", db}},
		{"FROM and TO", []string{"copy", db}},
		{db, []string{"copy", db, db + ".copy"}},
		{"want a duration", serveArgs(db, "--retention=90")},
		{"--mqtt: listen tcp " + busy, serveArgs(db, "--mqtt", busy)},
		{"--http: listen tcp " + busy, serveArgs(db, "--http", busy)},
		{"not a loopback address", serveArgs(db, "--mqtt=0.0.0.0:0")},
		{"not a loopback address", serveArgs(db, "--mqtt=:0")},
		{"missing", serveArgs(filepath.Join(dir, "missing", "audit.db"))},
	} {
		assert.Contains(t, failure(t, c.args...), c.want, c.args)
		files, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Empty(t, files, c.args)
	}
}

func TestCorruptAuditIsLeftAlone(t *testing.T) {
	t.Parallel()
	db := filepath.Join(t.TempDir(), "notes.txt")
	const notes = "This is not a database, but somebody would miss it.\n"
	require.NoError(t, os.WriteFile(db, []byte(notes), 0o600))

	for _, args := range [][]string{serveArgs(db), {"demo", "--db", db}, {"timeouts", "--db", db}} {
		assert.Contains(t, failure(t, args...), db)
	}
	after, err := os.ReadFile(db)
	require.NoError(t, err)
	assert.Equal(t, notes, string(after))
}
