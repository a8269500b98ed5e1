//go:build unix

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

func TestTheInventoryIsInEveryAnswerAndReloads(t *testing.T) {
	t.Parallel()
	site := newSite(t, `
listeners: [{address: "127.0.0.1:0"}]
auth: {password_file: passwd}
inventory: devices.csv
`)
	site.users("fleet")
	site.write("devices.csv", "\uFEFFClient ID;Name;Group;Floor\r\ngw-1;Датчик;north;2\r\ngw-2;Cold store;north;\r\n")
	s, db := site.start(), site.path("keepwatch.db")
	run := func(args ...string) string { return output(t, "keepwatch", append(args, "--db", db)...) }

	for _, id := range []string{"gw-1", "stray"} {
		s.join(t, mqtttest.Hello{ID: id, Keepalive: 60, Username: "fleet", Password: password})
	}
	conn, err := mqtttest.Dial("tcp://" + s.mqttAddr)
	if assert.NoError(t, err) {
		defer conn.Close()
		_, err = mqtttest.Connect(conn, mqtttest.Hello{ID: "gw-2", Username: "fleet", Password: "hunter3"})
		assert.Error(t, err)
	}
	awaitQuery(t, db, `SELECT (SELECT count(*) FROM devices), (SELECT count(*) FROM refusals), client_id FROM never_seen_devices`, "2|1|gw-2")

	assert.Regexp(t, `^CLIENT +NAME +STATE .*\ngw-2 +Cold store +never_seen .*\ngw-1 +Датчик +online .*\nstray +- +online .*$`, run("devices"))
	assert.Regexp(t, `^CLIENT +STATE .*\nstray .*$`, run("devices", "--unlisted"))
	assert.Regexp(t, `\nnorth +2 +1 +1 +0 +0 +0 +0 +1\n`, run("groups"))
	assert.Regexp(t, `^CLIENT +NAME .*\ngw-1 +Датчик .*$`, run("sessions", "--client", "датчик"))
	assert.Regexp(t, `\ngw-2 +Cold store `, run("refusals", "--client", "cold store"))
	assert.Regexp(t, `^gw-2 \("Cold store"\) has been in the inventory since .*, and has never connected.\nIt was refused once`, run("why", "cold store"))
	assert.JSONEq(t, s.served(t, "why?client_id=Cold+store"), run("why", "gw-2", "--format", "json"))
	assert.JSONEq(t, s.served(t, "groups"), `{"items":`+run("groups", "--format", "json")+`}`)
	assert.Contains(t, s.served(t, "devices?search=ДАТ"), `"labels":{"floor":"2"}`)
	assert.Contains(t, s.served(t, "sessions?client_id=Датчик"), `"name":"Датчик"`)
	assert.Contains(t, failure(t, "forget", "gw-2", "--http", s.url()), "in the inventory")
	s.awaitMetric(t, `keepwatch_devices{state="never_seen"} 1`)

	site.write("devices.csv", "client_id\ngw-3\n8.6E+14\n")
	assert.Contains(t, failure(t, "check", "--config", site.path("k.yaml")), "devices.csv: line 3")
	assert.Contains(t, s.reload(t), "devices.csv: line 3")
	assert.Contains(t, s.served(t, "device?client_id=gw-2"), "Cold store")

	site.write("devices.csv", "client_id,name\ngw-3,Pump\nstray,pump\n")
	assert.Contains(t, s.reload(t), "reloaded")
	awaitQuery(t, db, `SELECT client_id FROM never_seen_devices`, "gw-3")
	assert.Contains(t, failure(t, "uptime", "PUMP", "--db", db), "several devices are named PUMP; give the client id of one: gw-3, stray")
}
