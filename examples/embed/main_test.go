package main

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/simdevice"
	"github.com/keepwatch/keepwatch/plugin/listener"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

func TestRecordsASilentDevice(t *testing.T) {
	db := filepath.Join(t.TempDir(), "embed.db")
	ln, err := listener.Listen(listener.Config{Address: "127.0.0.1:0"})
	require.NoError(t, err)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	served := make(chan error, 1)
	go func() { served <- serve(ctx, ln, db) }()

	device, err := simdevice.Connect(ctx, ln.Addr().String(), simdevice.Options{ID: "gw-07", Keepalive: time.Second})
	require.NoError(t, err)
	device.FallSilent()
	<-device.Done()
	stop()
	require.NoError(t, <-served)

	store, err := sqlite.OpenReadOnly(db)
	require.NoError(t, err)
	defer store.Close()
	var ids []string
	for timeout, err := range store.Timeouts(t.Context(), storage.TimeoutQuery{}) {
		require.NoError(t, err)
		ids = append(ids, timeout.ClientID)
	}
	require.Equal(t, []string{"gw-07"}, ids)
}
