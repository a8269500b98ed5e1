//go:build unix

package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// refuseAndDeny starts a broker that refuses the client "mistyped" a number of times,
// and denies one publish of the client "rude", which stays connected.
func refuseAndDeny(t *testing.T, refusals int) (_ *server, db string, rude *mqtttest.Client) {
	site := newSite(t, `
listeners: [{address: "127.0.0.1:0"}]
auth: {password_file: passwd, acl_file: acl}
`)
	site.users("fleet")
	site.write("acl", "user fleet\ntopic write data/#\n")
	s, db := site.start(), site.path("keepwatch.db")

	for range refusals {
		conn, err := mqtttest.Dial("tcp://" + s.mqttAddr)
		require.NoError(t, err)
		_, err = mqtttest.Connect(conn, mqtttest.Hello{ID: "mistyped", Username: "fleet", Password: "hunter3"})
		require.Error(t, err)
		conn.Close()
	}
	c := s.join(t, mqtttest.Hello{ID: "rude", Version: 5, Keepalive: 60, Username: "fleet", Password: password})
	_, err := c.Ask(mqtttest.Message("secret", "x", 1), packets.Puback)
	require.NoError(t, err)
	return s, db, c
}

func TestRefusalsDenialsAndActionsAreListed(t *testing.T) {
	t.Parallel()
	s, db, _ := refuseAndDeny(t, 3)
	output(t, "keepwatch", "kick", "rude", "--http", s.url())
	awaitQuery(t, db, `SELECT (SELECT sum(count) FROM refusals), (SELECT count(*) FROM denied_publishes), (SELECT count(*) FROM actions)`, "3|1|1")

	for _, test := range []struct {
		command, row, matching string
		excluding              []string
	}{
		{
			"refusals", `mistyped +fleet +127\.0\.0\.1:\d+ +password .* 3\b`,
			"--client=mistyped --user=fleet --address=127.0.0.1 --reason=password --since=1h",
			[]string{"--client=rude", "--user=ann", "--address=10.0.0.1", "--reason=limit", "--until=1h"},
		},
		{"denials", `rude +fleet +127\.0\.0\.1:\d+ +secret .* 1\b`, "--client=rude --since=1h", []string{"--client=mistyped", "--until=1h"}},
		{
			"actions", `anonymous +127\.0\.0\.1:\d+ +kick +rude`,
			"--client=rude --target=rude --actor=anonymous --action=kick --since=1h",
			[]string{"--client=mistyped", "--target=pump", "--actor=program", "--action=forget", "--until=1h"},
		},
	} {
		list := func(flags string) string {
			return output(t, "keepwatch", append([]string{test.command, "--db", db}, strings.Fields(flags)...)...)
		}
		assert.Regexp(t, test.row, list(test.matching))
		for _, flag := range test.excluding {
			assert.JSONEq(t, "[]", list("--format=json "+flag), "%s %s", test.command, flag)
		}
		var page struct{ Items json.RawMessage }
		require.NoError(t, json.Unmarshal([]byte(s.served(t, test.command)), &page))
		assert.JSONEq(t, string(page.Items), list("--format=json"), test.command)
	}
}
