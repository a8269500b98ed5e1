//go:build unix

package main

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

const persistentConfig = "{listeners: [{address: 127.0.0.1:0}]}"

func persistent(id string, version byte, expiry uint32) mqtttest.Hello {
	return mqtttest.Hello{ID: id, Version: version, Resume: true, Properties: packets.Properties{
		SessionExpiryInterval: expiry, SessionExpiryIntervalFlag: true,
	}}
}

func leave(t *testing.T, c *mqtttest.Client) {
	require.NoError(t, c.Send(mqtttest.Bare(packets.Disconnect)))
	_, err := c.Rest(waitTimeout)
	require.NoError(t, err)
}

// deliver returns when the broker has passed on all the messages.
func deliver(t *testing.T, s *server, messages ...packets.Packet) {
	c := s.join(t, mqtttest.Hello{ID: "publisher", Version: 5})
	for _, pk := range messages {
		_, err := c.Ask(pk, packets.Puback)
		require.NoError(t, err)
	}
	require.NoError(t, c.Ping())
}

func retained(topic string) packets.Packet {
	pk := mqtttest.Message(topic, "kept", 1)
	pk.FixedHeader.Retain = true
	return pk
}

func TestSessionsQueuesAndRetainedMessagesSurvive(t *testing.T) {
	t.Parallel()
	for _, sig := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		site := newSite(t, persistentConfig)
		s := site.start()
		hellos := []mqtttest.Hello{persistent("a:3", 4, 0), persistent("a:5", 5, 3600)}
		for _, hello := range hellos {
			c := s.join(t, hello)
			require.NoError(t, c.Subscribe("jobs", 1))
			leave(t, c)
		}
		const jobs = 20
		messages := []packets.Packet{retained("state")}
		for i := range jobs {
			messages = append(messages, mqtttest.Message("jobs", fmt.Sprint(i), 1))
		}
		deliver(t, s, messages...)
		_ = s.stop(sig)

		s = site.start()
		deliver(t, s, mqtttest.Message("jobs", fmt.Sprint(jobs), 1))
		for _, hello := range hellos {
			c := s.join(t, hello)
			assert.True(t, c.Connack.SessionPresent)
			for i := range jobs + 1 {
				expectMessage(t, c, fmt.Sprint("jobs ", i))
			}
			require.NoError(t, c.Ping())
		}
		flush(t, s) // nothing waits for a PUBACK to be stored
		_ = s.stop(sig)

		s = site.start()
		for _, hello := range hellos {
			c := s.join(t, hello)
			require.NoError(t, c.Ping(), "what was acknowledged must not come again")
			require.NoError(t, c.Subscribe("state", 0))
			expectMessage(t, c, "state kept")
		}
		for _, name := range []string{"state.db", "state.db-wal", "state.db-shm"} {
			info, err := os.Stat(site.path(name))
			require.NoError(t, err)
			assert.Equal(t, os.FileMode(0o600), info.Mode(), name)
		}
	}
}

func TestWhatHasEndedStaysEndedAfterARestart(t *testing.T) {
	t.Parallel()
	site := newSite(t, persistentConfig)
	s := site.start()
	clean := s.join(t, mqtttest.Hello{ID: "clean"})
	require.NoError(t, clean.Subscribe("news", 1))
	for _, id := range []string{"brief", "reset"} {
		c := s.join(t, persistent(id, 5, 1))
		require.NoError(t, c.Subscribe("news", 1))
		require.Error(t, c.Subscribe("#/refused", 1))
	}
	s.join(t, mqtttest.Hello{ID: "reset"})
	fleeting := retained("fleeting")
	fleeting.Properties.MessageExpiryInterval = 1
	deliver(t, s, fleeting)
	_ = s.stop(syscall.SIGKILL)

	s = site.start()
	// A delayed will is the broker's own clock, and outlasts both expiries.
	watcher := s.join(t, mqtttest.Hello{ID: "watcher"})
	require.NoError(t, watcher.Subscribe("clock", 0))
	clock := persistent("clock", 5, 60)
	clock.Will, clock.WillDelay = "clock", 3
	s.join(t, clock).Reset()
	expectMessage(t, watcher, "clock clock")

	for _, id := range []string{"clean", "brief", "reset"} {
		c := s.join(t, persistent(id, 4, 0))
		assert.False(t, c.Connack.SessionPresent, id)
		require.NoError(t, c.Subscribe("fleeting", 0))
		deliver(t, s, mqtttest.Message("news", "not subscribed", 1), mqtttest.Message("fleeting", "first", 1))
		expectMessage(t, c, "fleeting first")
	}
}
