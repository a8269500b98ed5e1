package persist_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/persist"
)

// What survives a restart or a SIGKILL is tested on the binary, in cmd/keepwatch.

func newServer() *mqtt.Server { return mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler)}) }

func TestAttachLeavesAnotherFileAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	require.NoError(t, os.WriteFile(path, []byte("not bolt"), 0o600))
	assert.ErrorContains(t, persist.Attach(newServer(), path), "want a new file")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "not bolt", string(text))
}

func TestResumeInOrderRefusesAMaximumAge(t *testing.T) {
	server := newServer()
	assert.ErrorContains(t, persist.ResumeInOrder(server), "MaximumMessageExpiryInterval")
	server.Options.Capabilities.MaximumMessageExpiryInterval = 0
	assert.NoError(t, persist.ResumeInOrder(server))
}
