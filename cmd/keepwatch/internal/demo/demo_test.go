package demo

import (
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/simdevice"
	"github.com/keepwatch/keepwatch/storage"
)

// cmd/keepwatch/testdata/demo.txtar runs the demo itself.

func TestDemoFailsIfALiveDeviceWasDropped(t *testing.T) {
	t.Parallel()
	db := filepath.Join(t.TempDir(), "audit.db")
	cfg, err := newConfig(db, anyPort, anyPort)
	require.NoError(t, err)
	b, err := startBroker(t.Context(), cfg, io.Discard)
	require.NoError(t, err)
	d, err := simdevice.Connect(t.Context(), b.Listeners()[0].Addr().String(), simdevice.Options{ID: "thermostat", Protocol: storage.MQTT311, Keepalive: time.Second})
	require.NoError(t, err)
	d.FallSilent()
	<-d.Done()
	require.NoError(t, b.Stop())

	assert.ErrorContains(t, checkAudit(t.Context(), db), `thermostat should have ended by shutdown, but the audit says "timeout"`)
}

func TestDemoAvoidsATakenPort(t *testing.T) {
	l, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	defer l.Close()
	assert.Equal(t, anyPort, ifFree(l.Addr().String()))
}
