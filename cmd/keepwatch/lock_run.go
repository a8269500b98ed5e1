package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/supervisor"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin/api"
)

// maxGrace bounds the time from TERM to KILL, since a revoked lock is
// someone else's already.
const maxGrace = 10 * time.Second

func lockRunCommand() *cobra.Command {
	var r lock.Request
	const short = "Hold a lock while a command runs"
	cmd := lockVerb("run NAME [flags] -- COMMAND [ARG...]", short, func(cmd *cobra.Command, args []string) error {
		r.Name = args[0]
		if err := r.Validate(); err != nil {
			return err
		}
		if _, err := exec.LookPath(args[1]); err != nil { // before waiting in line for nothing
			return cannotStart(err)
		}
		return askBroker(cmd, r.Wait, func(ctx context.Context, c api.Client) error { return runLocked(ctx, c, r, args[1:]) })
	})
	cmd.Long = short + ", and pass on its exit status.\n" +
		"The command gets KEEPWATCH_LOCK_NAME and KEEPWATCH_LOCK_TOKEN. If the lock is\n" +
		"lost, it and its children get TERM, and KILL a tenth of the time to live later.\n\n" + lockHelp
	cmd.Example = "  keepwatch lock run site-a/firmware --wait 5m -- ./flash.sh"
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
			return errors.New("lock run takes the lock's NAME, then --, then a COMMAND")
		}
		return nil
	}
	requestFlags(cmd, &r)
	return cmd
}

// runLocked heeds waiting only until the command starts. From then on signals
// are the command's business, and only losing the lock stops it.
func runLocked(waiting context.Context, locker lock.Locker, r lock.Request, argv []string) error {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(waiting))
	defer cancel(nil)
	detach := context.AfterFunc(waiting, func() { cancel(waiting.Err()) })

	var status int
	err := lock.Hold(ctx, locker, r, func(held context.Context, g lock.Grant) (err error) {
		detached := detach()
		if !detached {
			return waiting.Err()
		}
		command := exec.Command(argv[0], argv[1:]...)
		command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
		command.Env = append(os.Environ(), "KEEPWATCH_LOCK_NAME="+g.Name, fmt.Sprint("KEEPWATCH_LOCK_TOKEN=", g.Token))
		// Hold gives a fifth of the time to live as notice. Half of that is margin.
		status, err = supervisor.Run(held, command, min(g.TTL/10, maxGrace), "lock", "guard")
		if errors.As(err, new(supervisor.StartError)) {
			return cannotStart(err)
		}
		return err
	})
	if err == nil && status != 0 {
		return exitError{status: status}
	}
	return err
}

// cannotStart gives err the exit status that a shell would.
func cannotStart(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitError{127, err}
	}
	return exitError{126, err}
}

// guardCommand is what lock run starts to kill the command if lock run dies.
func guardCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "guard",
		Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := supervisor.Guard(cmd.InOrStdin())
			if errors.Is(err, supervisor.ErrNoGroup) {
				return errors.New("only lock run has a use for this command")
			}
			return err
		},
	}
}
