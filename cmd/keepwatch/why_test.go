//go:build unix

package main

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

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
	s, db, c := refuseAndDeny(t, 21)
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
