//go:build !unix

package main

import (
	"context"
	"errors"
	"os/exec"
	"time"

	"github.com/spf13/cobra"
)

func supervise(context.Context, *exec.Cmd, time.Duration) (int, error) {
	return 0, errors.New("lock run needs Unix process groups to stop a command; use lock acquire, renew and release")
}

func guardCommands() []*cobra.Command { return nil }
