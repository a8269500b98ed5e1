//go:build unix

package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

// A route is one of HAProxy's listen sections.
type route struct {
	bind     string // HOST:0
	settings string // all but bind
}

// An haproxy is running, and logs how its health checks turn out.
type haproxy struct {
	addrs []string // of each route
	log   transcript
}

func (s site) startHAProxy(routes ...route) *haproxy {
	h := new(haproxy)
	cmd := exec.CommandContext(s.t.Context(), testtool.Need(s.t, "haproxy", "haproxy"), "-db", "-f", s.path("haproxy.cfg"))
	var config strings.Builder
	config.WriteString(`
global
  maxconn 100
  max-spread-checks 1ms
defaults
  mode tcp
  option log-health-checks
  timeout connect 30s
  timeout client 1m
  timeout server 1m
`)
	for i, r := range routes {
		socket, addr := s.bind(r.bind)
		defer socket.Close()
		cmd.ExtraFiles, h.addrs = append(cmd.ExtraFiles, socket), append(h.addrs, addr)
		fmt.Fprintf(&config, "listen route%d\n  bind fd@%d\n%s\n", i, 3+i, r.settings)
	}
	s.write("haproxy.cfg", config.String())
	cmd.Stderr = &h.log
	require.NoError(s.t, cmd.Start())
	s.t.Cleanup(func() {
		_ = cmd.Wait() // killed with the context
		if s.t.Failed() {
			s.t.Log(&h.log)
		}
	})
	return h
}

// bind returns a listening socket for another process to take over, and its address.
func (s site) bind(address string) (*os.File, string) {
	listener, err := net.Listen("tcp", address)
	require.NoError(s.t, err)
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	require.NoError(s.t, err)
	return socket, listener.Addr().String()
}
