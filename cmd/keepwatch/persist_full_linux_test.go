package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// limitFiles makes the broker's writes beyond that size fail, as on a full disk.
func (s *server) limitFiles(t *testing.T, size uint64) {
	require.NoError(t, unix.Prlimit(s.cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
}

func TestAFullDiskHoldsBackOnlyWhatNeedsIt(t *testing.T) {
	t.Parallel()
	site := newSite(t, persistentConfig)
	s, reader := site.start(), persistent("reader", 4, 0)
	c := s.join(t, reader)
	require.NoError(t, c.Subscribe("jobs", 1))
	leave(t, c)
	sender, subscriber := s.join(t, mqtttest.Hello{ID: "sender"}), s.join(t, persistent("subscriber", 4, 0))
	exact := s.join(t, mqtttest.Hello{ID: "exact"})
	flush(t, s)

	s.limitFiles(t, 1)
	const jobs = 300
	for i := range jobs {
		pk := mqtttest.Message("jobs", fmt.Sprint(i), 1)
		pk.PacketID = uint16(i + 1)
		require.NoError(t, sender.Send(pk))
	}
	once := retained("once")
	once.FixedHeader.Qos = 2
	require.NoError(t, exact.Send(once))
	require.NoError(t, subscriber.Send(mqtttest.Subscription("later", 1)))
	s.awaitMetric(t, "keepwatch_persistence_failing 1")
	status, body := get(t, http.DefaultClient, s.healthURL, "")
	assert.Equal(t, http.StatusServiceUnavailable, status)
	assert.Contains(t, body, `"persistence":{"failing":true}`)
	_, body = get(t, http.DefaultClient, strings.TrimSuffix(s.healthURL, "healthz")+"api/v1/status", "")
	assert.Contains(t, body, `"persistence":{"error":"`)

	watcher := s.join(t, mqtttest.Hello{ID: "watcher"})
	require.NoError(t, watcher.Subscribe("live", 1))
	deliver(t, s, mqtttest.Message("live", "flows", 1))
	expectMessage(t, watcher, "live flows")
	s.join(t, mqtttest.Hello{ID: "silent", Keepalive: 1, Will: "live"})
	expectMessage(t, watcher, "live silent")
	for _, waiting := range []*mqtttest.Client{sender, exact, subscriber} {
		require.NoError(t, waiting.Ping(), "pings are answered, and nothing else")
	}

	s.limitFiles(t, unix.RLIM_INFINITY)
	for i := range jobs {
		require.EqualValues(t, i+1, expect(t, sender, packets.Puback).PacketID)
	}
	expect(t, exact, packets.Pubrec)
	expect(t, subscriber, packets.Suback)
	s.awaitMetric(t, "keepwatch_persistence_failing 0")
	_ = s.stop(syscall.SIGKILL)
	assert.Equal(t, 1, strings.Count(s.stderr.String(), "MQTT state cannot be saved"))

	s = site.start()
	c = s.join(t, reader)
	for i := range jobs {
		expectMessage(t, c, fmt.Sprint("jobs ", i))
	}
	expectRetained(t, s, "once")
}

func TestAStopOnAFullDiskSaysWhatWasNotSaved(t *testing.T) {
	t.Parallel()
	site := newSite(t, persistentConfig)
	s := site.start()
	deliver(t, s, retained("before"))
	c := s.join(t, mqtttest.Hello{ID: "sender"})
	s.limitFiles(t, 1)
	require.NoError(t, c.Send(retained("during")))
	s.awaitMetric(t, "keepwatch_persistence_failing 1")
	require.EqualError(t, s.stop(syscall.SIGTERM), "exit status 1")
	assert.Contains(t, s.stderr.String(), "save MQTT state")
	rest, err := c.Rest(waitTimeout)
	require.NoError(t, err)
	assert.Empty(t, rest)
	expectRetained(t, site.start(), "before")
}

func TestAnIdleBrokerLeavesTheStateFileAlone(t *testing.T) {
	t.Parallel()
	site := newSite(t, persistentConfig)
	s := site.start()
	c := s.join(t, mqtttest.Hello{ID: "plain"})
	ask(t, c, retained("a"), packets.Puback)
	before, err := os.Stat(site.path("state.db-wal"))
	require.NoError(t, err)
	ask(t, c, mqtttest.Message("nobody", "listens", 1), packets.Puback)
	time.Sleep(2500 * time.Millisecond) // two rounds of upkeep
	after, err := os.Stat(site.path("state.db-wal"))
	require.NoError(t, err)
	assert.Equal(t, before.ModTime(), after.ModTime())
}
