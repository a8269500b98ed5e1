//go:build !linux

package pgtest

import (
	"os/exec"
	"syscall"
)

const quit = syscall.SIGQUIT

func confine(*exec.Cmd, string) error { return nil }
