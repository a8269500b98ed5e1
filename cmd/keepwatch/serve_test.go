//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/simdevice"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
	"github.com/keepwatch/keepwatch/storage"
)

const endReasons = "select client_id, end_reason from session_leases order by client_id"

func TestSilentDevicesAreDroppedAndListed(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	s := startServer(t, db)
	s.connect(t, simdevice.Options{ID: "alive", Keepalive: time.Minute})
	s.connect(t, simdevice.Options{ID: "mqtt3", Keepalive: time.Second}).FallSilent()
	s.connect(t, simdevice.Options{ID: "mqtt5", Keepalive: time.Second, Protocol: storage.MQTT5}).FallSilent()

	awaitQuery(t, db, endReasons, "alive|\nmqtt3|timeout\nmqtt5|timeout")
	assert.Regexp(t, `^CLIENT.*(\nmqtt[35] +keepalive +1.5s .*){2}$`, output(t, "keepwatch", "timeouts", "--db", db, "--since=1h"))
	assert.Regexp(t, `^CLIENT.*\nalive .*$`, output(t, "keepwatch", "sessions", "--db", db, "--open"))

	s.awaitMetric(t, `keepwatch_sessions_ended_total{reason="timeout"} 2`)
	s.awaitMetric(t, "keepwatch_detection_lateness_seconds_count 2")
	assert.NotContains(t, s.stderr.String(), "keepalive")

	resp, err := http.Get(s.healthURL)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, http.StatusOK, resp.StatusCode)
	assert.Equal(t, "application/json", resp.Header.Get("Content-Type"))
}

func TestFrozenMosquittoClientLeavesItsWill(t *testing.T) {
	t.Parallel()
	sub := testtool.Need(t, "mosquitto_sub", "mosquitto-clients")
	db := tempDB(t)
	host, port, err := net.SplitHostPort(startServer(t, db).mqttAddr)
	require.NoError(t, err)

	frozen := exec.CommandContext(t.Context(), sub, "-h", host, "-p", port, "-i", "frozen", "-k", "5", "-t", "news",
		"--will-topic", "wills", "--will-payload", "gone", "--will-retain")
	require.NoError(t, frozen.Start())
	t.Cleanup(func() { _ = frozen.Wait() }) // killed with the context
	awaitQuery(t, db, endReasons, "frozen|")
	require.NoError(t, frozen.Process.Signal(syscall.SIGSTOP))

	assert.Equal(t, "gone", output(t, sub, "-h", host, "-p", port, "-V", "5", "-t", "wills", "-C", "1", "-W", "60"))
	awaitQuery(t, db, "select client_id, timeout_ms, silent_ms >= timeout_ms from timeouts", "frozen|7500|1")
}

func TestSignalStopsCleanly(t *testing.T) {
	t.Parallel()
	for _, sig := range []os.Signal{syscall.SIGTERM, syscall.SIGINT} {
		db := tempDB(t)
		s := startServer(t, db, "--node=edge-1")
		mute, err := net.Dial("tcp", s.mqttAddr) // never sends CONNECT
		require.NoError(t, err)
		defer mute.Close()
		s.connect(t, simdevice.Options{ID: "a", Keepalive: time.Minute})
		s.connect(t, simdevice.Options{ID: "b", Keepalive: time.Minute, Protocol: storage.MQTT5})
		awaitQuery(t, db, endReasons, "a|\nb|")

		require.NoError(t, s.stop(sig), "%s", &s.stderr)
		assert.Empty(t, s.stderr.String())
		assert.Equal(t, "a|shutdown\nb|shutdown", query(t, db, endReasons))
		assert.Equal(t, "edge-1|1", query(t, db, "select node, stopped_at is not null from broker_runs"))
	}
}

func TestSignalStopsCleanlyWhileDevicesArrive(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	s := startServer(t, db)
	var arrivals sync.WaitGroup
	for lane := range 4 {
		arrivals.Go(func() {
			for i := range 200 {
				if _, err := simdevice.Connect(t.Context(), s.mqttAddr, simdevice.Options{ID: fmt.Sprint(lane, "-", i)}); err != nil {
					return
				}
			}
		})
	}
	defer arrivals.Wait()
	awaitQuery(t, db, "select count(*) > 0 from session_leases", "1")

	require.NoError(t, s.stop(syscall.SIGTERM), "%s", &s.stderr)
	assert.Equal(t, "shutdown", query(t, db, "select distinct end_reason from session_leases"))
}

func TestSecondBrokerIsRefusedByName(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	startServer(t, db, "--node=edge-1").connect(t, simdevice.Options{ID: "a"})
	awaitQuery(t, db, endReasons, "a|")

	assert.Contains(t, failure(t, serveArgs(db, "--node=edge-2")...), "edge-1")
	assert.Equal(t, "edge-1", query(t, db, "select node from broker_runs"))
	assert.Equal(t, "a|", query(t, db, endReasons))
}

func TestDemoKeepsOutOfAnAuditWithoutSessions(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	require.NoError(t, startServer(t, db).stop(syscall.SIGTERM))
	assert.Contains(t, failure(t, "demo", "--db", db), "--db")
}

func TestBackupAndPruneWhileServing(t *testing.T) {
	t.Parallel()
	db, backup := tempDB(t), tempDB(t)
	s := startServer(t, db)
	s.connect(t, simdevice.Options{ID: "here"})
	require.NoError(t, s.connect(t, simdevice.Options{ID: "left"}).Disconnect())
	awaitQuery(t, db, endReasons, "here|\nleft|disconnect")

	output(t, "keepwatch", "backup", backup, "--db", db)
	output(t, "keepwatch", "prune", "--older-than=0", "--db", db)
	assert.Contains(t, failure(t, "backup", backup, "--db", db), backup)

	assert.Equal(t, "ok", query(t, backup, "pragma integrity_check"))
	assert.Equal(t, "here|restore\nleft|disconnect", query(t, backup, endReasons))
	s.connect(t, simdevice.Options{ID: "later"})
	awaitQuery(t, db, endReasons, "here|\nlater|")
}

func TestRetentionDeletesOldRecords(t *testing.T) {
	t.Parallel()
	db := tempDB(t)
	require.NoError(t, seed(db))
	startServer(t, db, "--retention=30d")
	awaitQuery(t, db, "select count(*) from timeouts", "0")
}

func TestBadClientsNeitherFloodNorLeakIntoTheLog(t *testing.T) {
	t.Parallel()
	s := startServer(t, tempDB(t))
	connect := packets.NewControlPacket(packets.Connect).(*packets.ConnectPacket)
	connect.ProtocolName, connect.ProtocolVersion, connect.ClientIdentifier = "MQTT", 4, "bad"
	connect.UsernameFlag, connect.Username = true, "user"
	connect.PasswordFlag, connect.Password = true, []byte("hunter2")
	for range 20 {
		conn, err := net.Dial("tcp", s.mqttAddr)
		require.NoError(t, err)
		// A second CONNECT is a violation, which mochi logs with the packet.
		require.NoError(t, errors.Join(connect.Write(conn), connect.Write(conn)))
		_, _ = io.Copy(io.Discard, conn) // until the broker closes or resets it
		conn.Close()
	}
	require.NoError(t, s.stop(syscall.SIGTERM))

	log := s.stderr.String()
	assert.Contains(t, log, "client=bad")
	assert.NotContains(t, log, "hunter2")
	assert.NotContains(t, log, fmt.Sprintf("%d", connect.Password))
	assert.Less(t, strings.Count(log, "\n"), 20)
}
