package main

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDropsOnlyTheIdle(t *testing.T) {
	const idle = time.Second
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	served := make(chan error, 1)
	go func() { served <- serve(ln, idle) }()

	dial := func() net.Conn {
		conn, err := net.Dial("tcp", ln.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		return conn
	}
	start := time.Now()
	chatty, quiet := dial(), dial() // but for its touches, chatty would go first

	chat := func() {
		_, err := io.WriteString(chatty, "hello")
		require.NoError(t, err)
		reply, err := io.ReadAll(io.LimitReader(chatty, 5))
		require.NoError(t, err)
		require.Equal(t, "hello", string(reply))
	}
	dropped := make(chan error, 1)
	go func() {
		_, err := quiet.Read(make([]byte, 1))
		dropped <- err
	}()
	for pace := time.Tick(idle / 20); len(dropped) == 0; <-pace {
		chat()
	}
	require.ErrorIs(t, <-dropped, io.EOF)
	require.GreaterOrEqual(t, time.Since(start), idle)
	chat()

	ln.Close()
	require.ErrorIs(t, <-served, net.ErrClosed)
}
