//go:build !unix

package supervisor

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"time"
)

// Run fails on this system.
func Run(context.Context, *exec.Cmd, time.Duration, ...string) (int, error) {
	return 0, errors.New("lock run needs Unix process groups to stop a command; use lock acquire, renew and release")
}

// Guard has nothing to guard on this system.
func Guard(io.Reader) error { return ErrNoGroup }
