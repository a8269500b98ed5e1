//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

func (s site) read(name string) string {
	text, err := os.ReadFile(s.path(name))
	require.NoError(s.t, err)
	return string(text)
}

// refusal returns why serve does not start.
func (s site) refusal() string {
	return failure(s.t, "serve", "--config", s.path("k.yaml"), "--http=127.0.0.1:0")
}

func expectRetained(t *testing.T, s *server, topics ...string) {
	t.Helper()
	c := s.join(t, mqtttest.Hello{ID: "reader"})
	for _, topic := range topics {
		require.NoError(t, c.Subscribe(topic, 0))
		expectMessage(t, c, topic+" kept")
	}
}

func TestPersistenceNoneKeepsNothing(t *testing.T) {
	t.Parallel()
	site := newSite(t, "{persistence: none, listeners: [{address: 127.0.0.1:0}]}")
	s := site.start()
	leave(t, s.join(t, persistent("a", 4, 0)))
	require.NoError(t, s.stop(syscall.SIGTERM))
	assert.False(t, site.start().join(t, persistent("a", 4, 0)).Connack.SessionPresent)
	assert.NoFileExists(t, site.path("state.db"))
	assert.NoFileExists(t, site.path("none"))
}

func TestAStateFileThatCannotBeUsedIsLeftUntouched(t *testing.T) {
	t.Parallel()
	site := newSite(t, persistentConfig)
	s := site.start()
	deliver(t, s, retained("a/retained/topic"))
	other := newSite(t, fmt.Sprintf("{persistence: %q, listeners: [{address: 127.0.0.1:0}]}", site.path("state.db")))
	assert.Contains(t, other.refusal(), "another broker is using it")
	require.NoError(t, s.stop(syscall.SIGTERM))

	good := site.read("state.db")
	edited := func(sql string) string {
		site.write("state.db", good)
		query(t, site.path("state.db"), sql)
		return site.read("state.db")
	}
	for name, c := range map[string]struct{ content, want string }{
		"text":            {"not a database\n", "damaged"},
		"one byte":        {"x", "not a file of keepwatch's"},
		"cut short":       {good[:len(good)/2], "damaged"},
		"a wiped page":    {good[:4096] + strings.Repeat("\xff", 4096) + good[8192:], "damaged"},
		"a rotten byte":   {strings.Replace(good, "kept", "kelt", 1), "checksum"},
		"a missing table": {edited("drop table wills"), "damaged"},
		"foreign":         {edited("pragma application_id = 7"), "not a file of keepwatch's"},
		"newer":           {edited("pragma user_version = 99"), "upgrade keepwatch"},
		"an audit":        {site.read("keepwatch.db"), "this is an audit"},
	} {
		site.write("state.db", c.content)
		assert.Regexp(t, `state\.db: .*`+c.want, site.refusal(), name)
		assert.True(t, c.content == site.read("state.db"), name)
		assert.NoFileExists(t, site.path("state.db-wal"), name)
	}
}

func TestALostStateFileIsPutBack(t *testing.T) {
	t.Parallel()
	site := newSite(t, persistentConfig)
	s := site.start()
	var topics []string
	publish := func() {
		topics = append(topics, fmt.Sprint(len(topics)))
		deliver(t, s, retained(topics[len(topics)-1]))
	}
	for _, pattern := range []string{"state.db*", "state.db", "state.db-wal", "state.db-shm", "state.db-lock"} {
		publish()
		files, err := filepath.Glob(site.path(pattern))
		require.NoError(t, err)
		for _, file := range files {
			require.NoError(t, os.Remove(file))
		}
		publish()
		_ = s.stop(syscall.SIGKILL)
		assert.Contains(t, s.stderr.String(), "deleted or replaced", pattern)
		s = site.start()
		expectRetained(t, s, topics...)
	}

	site.write("other", "someone's file")
	require.NoError(t, os.Rename(site.path("other"), site.path("state.db")))
	s.stderr.awaitText(t, "put back whole")
	_ = s.stop(syscall.SIGKILL)
	expectRetained(t, site.start(), topics...)
	aside, err := filepath.Glob(site.path("state.db.replaced-*"))
	require.NoError(t, err)
	require.Len(t, aside, 1)
	assert.Equal(t, "someone's file", site.read(filepath.Base(aside[0])))
}

func TestTheStateFileShrinksWhenAQueueDrains(t *testing.T) {
	t.Parallel()
	site := newSite(t, persistentConfig)
	size := func() (total int64) {
		for _, name := range []string{"state.db", "state.db-wal"} {
			if info, err := os.Stat(site.path(name)); err == nil {
				total += info.Size()
			}
		}
		return total
	}
	s, hello := site.start(), persistent("reader", 4, 0)
	c := s.join(t, hello)
	require.NoError(t, c.Subscribe("big", 1))
	leave(t, c)
	messages := make([]packets.Packet, 60)
	for i := range messages {
		messages[i] = mqtttest.Message("big", strings.Repeat("x", 100_000), 1)
	}
	deliver(t, s, messages...)
	require.Greater(t, size(), int64(6_000_000))
	c = s.join(t, hello)
	for range messages {
		_, err := c.Receive()
		require.NoError(t, err)
	}
	require.Eventually(t, func() bool { return size() < 500_000 }, waitTimeout, 20*time.Millisecond)
}

func TestBackupCoversTheStateOfARunningBroker(t *testing.T) {
	t.Parallel()
	for engine, newDB := range map[string]func(testing.TB) string{"SQLite": tempDB, "PostgreSQL": postgresDB} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			site := newSite(t, fmt.Sprintf("{db: %q, persistence: live.db, listeners: [{address: 127.0.0.1:0}]}", newDB(t)))
			deliver(t, site.start(), retained("before"))
			backup := []string{"backup", site.path("monday.db"), "--config", site.path("k.yaml")}
			assert.Contains(t, output(t, "keepwatch", backup...), site.path("monday.state.db"))
			info, err := os.Stat(site.path("monday.state.db"))
			require.NoError(t, err)
			assert.Equal(t, os.FileMode(0o600), info.Mode())

			restored := newSite(t, persistentConfig)
			output(t, "keepwatch", "copy", site.path("monday.db"), restored.path("keepwatch.db"))
			restored.write("state.db", site.read("monday.state.db"))
			expectRetained(t, restored.start(), "before")

			require.NoError(t, os.Remove(site.path("monday.db")))
			assert.Contains(t, failure(t, backup...), "monday.state.db: file already exists")
		})
	}
}
