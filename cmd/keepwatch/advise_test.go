//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// visit connects, and stays for as long as stay does.
func visit(addr, id string, stay func(*mqtttest.Client) error) error {
	conn, err := mqtttest.Dial("tcp://" + addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := mqtttest.Connect(conn, mqtttest.Hello{ID: id, Keepalive: 60})
	if err != nil {
		return err
	}
	return stay(c)
}

func TestAdviseFindsHAProxy(t *testing.T) {
	t.Parallel()
	const visits, idleTimeout = 6, 1500 * time.Millisecond
	site := newSite(t, `
listeners: [{address: "127.0.0.1:0"}]
rules:
  - {client_id: "quiet-*", group: quiet}
  - {client_id: "busy-*", group: busy}
`)
	s, db := site.start(), site.path("keepwatch.db")
	proxy := site.startHAProxy(route{anyPort, fmt.Sprintf(`
  timeout client %[1]dms
  timeout server %[1]dms
  server broker %[2]s`, idleTimeout.Milliseconds(), s.mqttAddr)}).addrs[0]

	untilCut := func(c *mqtttest.Client) error {
		if pk, err := c.NextWithin(waitTimeout); err == nil {
			return fmt.Errorf("a quiet client was sent %v", pk)
		}
		return nil
	}
	pinging := func(c *mqtttest.Client) error {
		tick := time.Tick(idleTimeout / 10)
		for range 5 {
			<-tick
			if err := c.Ping(); err != nil {
				return err
			}
		}
		return nil
	}
	var fleet errgroup.Group
	for i := range 3 {
		for name, stay := range map[string]func(*mqtttest.Client) error{"quiet-": untilCut, "busy-": pinging} {
			fleet.Go(func() (err error) {
				for n := 0; n < visits && err == nil; n++ {
					err = visit(proxy, fmt.Sprint(name, i), stay)
				}
				return err
			})
		}
	}
	require.NoError(t, fleet.Wait())
	awaitQuery(t, db, `SELECT count(ended_at) FROM session_leases`, fmt.Sprint(6*visits))

	printed := output(t, "keepwatch", "advise", "--db", db, "--format", "json")
	var found []struct {
		Kind   string
		Group  string `json:"group_name"`
		IdleMS int64  `json:"idle_ms"`
		Remedy string
	}
	require.NoError(t, json.Unmarshal([]byte(printed), &found))
	require.Len(t, found, 1, printed)
	assert.Equal(t, "idle_cut quiet", found[0].Kind+" "+found[0].Group)
	assert.InDelta(t, idleTimeout.Milliseconds(), found[0].IdleMS, 500)
	assert.Contains(t, found[0].Remedy, "Set the keepalive to 1 s on the device")

	assert.Contains(t, output(t, "keepwatch", "advise", "--db", db), "Group quiet, 3 of 3 devices")
	assert.Contains(t, output(t, "keepwatch", "why", "quiet-0", "--db", db), found[0].Remedy)
	assert.Empty(t, output(t, "keepwatch", "advise", "--db", db, "--group", "busy"))
	assert.Contains(t, failure(t, "advise", "--db", db, "--group", "quite"), "did you mean quiet?")

	assert.JSONEq(t, `{"next":null,"items":`+printed+`}`, s.served(t, "advice"))
}

func TestARuleWithPublishEveryEndsTheAdviceToSetOne(t *testing.T) {
	t.Parallel()
	const listeners = `listeners: [{address: "127.0.0.1:0"}]` + "\n"
	site := newSite(t, listeners)
	s, db := site.start(), site.path("keepwatch.db")
	s.join(t, mqtttest.Hello{ID: "meter"})
	awaitQuery(t, db, `SELECT count(*) FROM devices`, "1")
	assert.Contains(t, output(t, "keepwatch", "advise", "--db", db), "unseen_death")
	assert.Contains(t, output(t, "keepwatch", "why", "meter", "--db", db), "goes unseen")

	site.write("k.yaml", listeners+`rules: [{client_id: meter, publish_every: 1h}]`)
	s.reload(t)
	awaitQuery(t, db, `SELECT count(*) FROM session_leases WHERE expects_data`, "1")
	assert.JSONEq(t, "[]", output(t, "keepwatch", "advise", "--db", db, "--format=json"))
	assert.NotContains(t, output(t, "keepwatch", "why", "meter", "--db", db), "goes unseen")
}
