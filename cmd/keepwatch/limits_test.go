//go:build unix

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

func startLimited(t *testing.T, limits string) *server {
	return newSite(t, "{listeners: [{address: 127.0.0.1:0}], limits: {"+limits+"}}").start()
}

// offer publishes 20 messages of 10 KB, each on its own topic under "t/".
func offer(t *testing.T, s *server, retain bool) {
	c := s.join(t, mqtttest.Hello{ID: "publisher", Version: 5})
	for i := range 20 {
		pk := mqtttest.Message(fmt.Sprint("t/", i), strings.Repeat("x", 10_000), 1)
		pk.FixedHeader.Retain = retain
		_, err := c.Ask(pk, packets.Puback)
		require.NoError(t, err)
	}
}

// countWaiting returns how many messages come before the answer to a ping.
func countWaiting(t *testing.T, c *mqtttest.Client) (n int) {
	require.NoError(t, c.Send(mqtttest.Bare(packets.Pingreq)))
	for ; ; n++ {
		pk, err := c.Next()
		require.NoError(t, err)
		if pk.FixedHeader.Type == packets.Pingresp {
			return n
		}
	}
}

func TestQueueLimitsTakeEffect(t *testing.T) {
	t.Parallel()
	for limits, want := range map[string]int{
		"":                             20,
		"max_queued_messages: 3":       3,
		"max_queued_bytes: 45KB":       4,
		"max_total_queued_bytes: 55KB": 5,
	} {
		s := startLimited(t, limits)
		away := s.join(t, persistent("away", 4, 0))
		require.NoError(t, away.Subscribe("t/#", 1))
		leave(t, away)
		offer(t, s, false)
		assert.Equal(t, want, countWaiting(t, s.join(t, persistent("away", 4, 0))), limits)
		s.awaitMetric(t, fmt.Sprint("keepwatch_dropped_messages_total ", 20-want))
	}
}

func TestRetainedLimitsTakeEffect(t *testing.T) {
	t.Parallel()
	for limits, want := range map[string]int{"": 20, "max_retained_messages: 3": 3, "max_retained_bytes: 45KB": 4} {
		s := startLimited(t, limits)
		offer(t, s, true)
		c := s.join(t, mqtttest.Hello{})
		require.NoError(t, c.Subscribe("t/#", 0))
		assert.Equal(t, want, countWaiting(t, c), limits)
	}
}

func TestSubscriptionLimitsTakeEffect(t *testing.T) {
	t.Parallel()
	site := newSite(t, `{listeners: [{address: 127.0.0.1:0}], auth: {acl_file: acl}, limits: {max_subscriptions: 2, max_topic_levels: 3}}`)
	site.write("acl", "topic a/#\n") // which still lets a client subscribe to b
	s := site.start()
	for _, version := range []byte{4, 5} {
		c := s.join(t, mqtttest.Hello{Version: version})
		require.NoError(t, c.Subscribe("a/2/3", 0))
		for _, filter := range []string{"a/2/3/4", "b/2/3/4"} {
			assert.ErrorContains(t, c.Subscribe(filter, 0), "refused", "%s in version %d", filter, version)
		}
		require.NoError(t, c.Subscribe("b", 0))
		for _, filter := range []string{"a/third", "b/third"} {
			assert.ErrorContains(t, c.Subscribe(filter, 0), "refused", "%s in version %d", filter, version)
		}
	}
}

func TestSessionLimitsTakeEffect(t *testing.T) {
	t.Parallel()
	s := startLimited(t, "max_sessions: 1, max_session_expiry: 1h")
	first := s.join(t, persistent("first", 5, 86400))
	assert.EqualValues(t, 3600, first.Connack.Properties.SessionExpiryInterval)
	leave(t, first)

	conn, err := mqtttest.Dial("tcp://" + s.mqttAddr)
	require.NoError(t, err)
	defer conn.Close()
	second, _ := mqtttest.Connect(conn, persistent("second", 5, 60))
	assert.Equal(t, packets.ErrQuotaExceeded.Code, second.Connack.ReasonCode)
	assert.True(t, s.join(t, persistent("first", 5, 60)).Connack.SessionPresent)
}
