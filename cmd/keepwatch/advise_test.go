//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// behindHAProxy returns the address of a proxy that closes idle connections to a broker.
func (s site) behindHAProxy(broker string, idle time.Duration) string {
	haproxy := testtool.Need(s.t, "haproxy", "haproxy")
	listener, err := net.Listen("tcp", anyPort)
	require.NoError(s.t, err)
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	require.NoError(s.t, err)
	defer socket.Close()

	s.write("haproxy.cfg", fmt.Sprintf(`
global
  maxconn 100
listen mqtt
  mode tcp
  bind fd@3
  timeout connect 30s
  timeout client %[1]dms
  timeout server %[1]dms
  server broker %[2]s
`, idle.Milliseconds(), broker))
	cmd := exec.CommandContext(s.t.Context(), haproxy, "-db", "-f", s.path("haproxy.cfg"))
	cmd.ExtraFiles, cmd.Stderr = []*os.File{socket}, s.t.Output()
	require.NoError(s.t, cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() }) // killed with the context
	return listener.Addr().String()
}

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
	proxy := site.behindHAProxy(s.mqttAddr, idleTimeout)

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
