//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// A bridge's will and its notice are under $SYS, where no ACL lets it write.
func TestDefaultMosquittoBridgeGetsPastTheACL(t *testing.T) {
	t.Parallel()
	site := securedSite(t)
	site.write("acl", "pattern data/#\n")
	s := site.start()
	ann := s.join(t, mqtttest.Hello{ID: "ann", Username: "ann", Password: password})
	require.NoError(t, ann.Subscribe("data/up", 1))
	require.NoError(t, ann.Send(retained("data/down")))
	_, err := ann.Next()
	require.NoError(t, err)

	dir, err := os.MkdirTemp("", "mq") //nolint:usetesting // a socket's path must be short
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "s")
	site.write("mosquitto.conf", fmt.Sprintf("user root\nlistener 0 %s\nallow_anonymous true\n"+
		"connection edge\naddress %s\nremote_username bob\nremote_password %s\ntopic # both 1\n", socket, s.mqttAddr, password))
	bridge := exec.CommandContext(t.Context(), testtool.Need(t, "mosquitto", "mosquitto"), "-c", site.path("mosquitto.conf"))
	require.NoError(t, bridge.Start())
	t.Cleanup(func() { _ = bridge.Wait() }) // killed with the context
	s.awaitMetric(t, "keepwatch_sessions 2")

	pub, sub := testtool.Need(t, "mosquitto_pub", "mosquitto-clients"), testtool.Need(t, "mosquitto_sub", "mosquitto-clients")
	assert.Equal(t, "kept", output(t, sub, "--unix", socket, "-t", "data/down", "-C", "1", "-W", "60"))
	output(t, pub, "--unix", socket, "-t", "data/up", "-m", "from the edge", "-q", "1")
	expectMessage(t, ann, "data/up from the edge")
	s.awaitMetric(t, "keepwatch_sessions_started_total 2")
}
