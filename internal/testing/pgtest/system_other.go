//go:build !linux

package pgtest

import (
	"os/exec"
	"syscall"
)

const quit = syscall.SIGQUIT

func confine(*exec.Cmd, string) error { return nil }

func loopback() string { return "127.0.0.1" }
