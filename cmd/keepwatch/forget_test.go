package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

func TestForgetManyDevices(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	s := startServer(t, db)
	at := "--http=" + strings.TrimPrefix(s.url(), "http://")
	s.join(t, mqtttest.Hello{ID: "test-on"})
	for _, id := range []string{"test-#1", "test-2", "real"} {
		require.NoError(t, s.join(t, mqtttest.Hello{ID: id}).Close())
	}
	awaitQuery(t, db, "select count(*) from devices where state = 'offline'", "3")

	assert.Contains(t, failure(t, "forget", at), "say which devices")
	assert.Contains(t, failure(t, "forget", "*", "--group=", at), "is empty")
	assert.Contains(t, failure(t, "forget", "--older-than=6m", at), "6mo")
	assert.Contains(t, output(t, "keepwatch", "forget", "--older-than=1d", "--group=a\x1b", at), `There are no devices in group "a\x1b", not heard`)
	assert.Equal(t, "test-#1\nWould forget 1 device.", output(t, "keepwatch", "forget", "test-#1", "--dry-run", at))
	assert.Equal(t, "test-#1\ntest-2\nForgot 2 devices. Sessions and timeouts stay in the audit.\nConnected, and so kept: 1.",
		output(t, "keepwatch", "forget", "test-*", at))
	awaitQuery(t, db, "select count(*) from devices", "2")
	awaitQuery(t, db, "select count(*) from actions where action = 'forget'", "2")
}
