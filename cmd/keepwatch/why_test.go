//go:build unix

package main

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// served returns the body of a route of the API.
func (s *server) served(t *testing.T, route string) string {
	t.Helper()
	resp, err := http.Get(strings.TrimSuffix(s.healthURL, "healthz") + "api/v1/" + route)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

func TestWhyIsTheSameOnTheCommandLineAndInTheAPI(t *testing.T) {
	t.Parallel()
	site := newSite(t, `
listeners: [{address: "127.0.0.1:0"}]
auth: {password_file: passwd, acl_file: acl}
`)
	site.users("fleet")
	site.write("acl", "user fleet\ntopic write data/#\n")
	s, db := site.start(), site.path("keepwatch.db")

	for range 21 {
		conn, err := mqtttest.Dial("tcp://" + s.mqttAddr)
		require.NoError(t, err)
		_, err = mqtttest.Connect(conn, mqtttest.Hello{ID: "mistyped", Username: "fleet", Password: "hunter3"})
		require.Error(t, err)
		conn.Close()
	}
	c := s.join(t, mqtttest.Hello{ID: "rude", Version: 5, Keepalive: 60, Username: "fleet", Password: password})
	_, err := c.Ask(mqtttest.Message("secret", "x", 1), packets.Puback)
	require.NoError(t, err)
	require.NoError(t, c.Send(mqtttest.Message("data/#", "x", 0)))
	awaitQuery(t, db, `SELECT (SELECT sum(count) FROM refusals), (SELECT count(*) FROM denied_publishes), (SELECT count(*) FROM protocol_errors),
		(SELECT state FROM devices)`, "21|1|1|offline")

	assert.Regexp(t, `It was refused 21 times between .*, from 127.0.0.1 as user fleet: password`, output(t, "keepwatch", "why", "mistyped", "--db", db))
	assert.Regexp(t, `rule of MQTT or of the broker: .+\nThe ACL denied its publish to secret once`, output(t, "keepwatch", "why", "rude", "--db", db))
	for _, id := range []string{"mistyped", "rude"} {
		assert.JSONEq(t, s.served(t, "why?client_id="+id), output(t, "keepwatch", "why", id, "--db", db, "--format", "json"))
	}

	at := time.Now().Format(time.RFC3339Nano)
	then := output(t, "keepwatch", "why", "rude", "--at", at, "--db", db, "--format", "json")
	assert.Contains(t, then, `"phase":"down","online":false`)
	assert.JSONEq(t, s.served(t, "why?client_id=rude&at="+url.QueryEscape(at)), then)
	assert.Contains(t, failure(t, "why", "rude", "--at", "2999-01-01", "--db", db), "is in the future")
}
