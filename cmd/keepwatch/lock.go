package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin/api"
)

// Exit statuses that scripts act on, and that few commands use themselves.
const (
	statusHeld = 75 // EX_TEMPFAIL
	statusLost = 76
)

const lockHelp = "It goes through the running broker. If that has tokens, put one in\n" + tokenVariable + " or --token-file.\n" +
	"The exit status is 75 if the lock is held by another, and 76 if it was lost."

func lockCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lock",
		Short: "List, take and free locks, or run a command under one",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() }, // or a misspelt verb would succeed
	}
	cmd.AddCommand(lockListCommand(), acquireCommand(), renewCommand(), releaseCommand(), revokeCommand(), lockRunCommand())
	cmd.AddCommand(guardCommand())
	return cmd
}

func lockListCommand() *cobra.Command {
	l := listing[lock.Lock]{columns: columns.Locks, which: "first"}
	cmd := &cobra.Command{
		Use:   "list [PREFIX]",
		Short: "List the locks that are held, and who waits for them",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return askBroker(cmd, 0, func(ctx context.Context, c api.Client) error {
				return l.show(cmd, "held locks", "at "+c.URL, func(int) report.Rows[lock.Lock] {
					return rowsOf(c.List(ctx, strings.Join(args, "")))
				})
			})
		},
	}
	remoteFlags(cmd)
	l.addOutputFlags(cmd)
	return cmd
}

func acquireCommand() *cobra.Command {
	var r lock.Request
	cmd := lockVerb("acquire NAME", "Take a lock, and print its fencing token", func(cmd *cobra.Command, args []string) error {
		r.Name = args[0]
		if err := r.Validate(); err != nil {
			return err
		}
		return askBroker(cmd, r.Wait, func(ctx context.Context, c api.Client) error {
			g, err := c.Acquire(ctx, r)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), g.Token)
			}
			return err
		})
	})
	cmd.Example = "  token=$(keepwatch lock acquire site-a --ttl 5m)\n  keepwatch lock release site-a --token $token"
	requestFlags(cmd, &r)
	return cmd
}

func renewCommand() *cobra.Command {
	return claimCommand("renew", "Send one heartbeat for a lock", func(ctx context.Context, c api.Client, g lock.Grant) (string, error) {
		g, err := c.Renew(ctx, g)
		return fmt.Sprintf("Renewed %s until %s.", report.Harmless(g.Name), utc(g.ExpiresAt)), err
	})
}

func releaseCommand() *cobra.Command {
	return claimCommand("release", "Free a lock", func(ctx context.Context, c api.Client, g lock.Grant) (string, error) {
		return fmt.Sprintf("Released %s.", report.Harmless(g.Name)), c.Release(ctx, g)
	})
}

// claimCommand returns a command by which a holder acts on its grant.
func claimCommand(verb, short string, act func(context.Context, api.Client, lock.Grant) (done string, err error)) *cobra.Command {
	var g lock.Grant
	cmd := lockVerb(verb+" NAME --token N", short, func(cmd *cobra.Command, args []string) error {
		g.Name = args[0]
		return askBroker(cmd, 0, func(ctx context.Context, c api.Client) error {
			done, err := act(ctx, c, g)
			if err == nil {
				cmd.Println(done)
			}
			return err
		})
	})
	ownerFlag(cmd, &g.Owner)
	parsedFlag(cmd, &g.Token, "token", "the fencing token `N` that acquire printed", func(s string) (int64, error) {
		n, err := strconv.ParseInt(s, 10, 64)
		if err != nil || n < 1 {
			return 0, errors.New("want the number that acquire printed")
		}
		return n, nil
	})
	cobra.CheckErr(cmd.MarkFlagRequired("token"))
	return cmd
}

func revokeCommand() *cobra.Command {
	cmd := lockVerb("revoke NAME", "Take a lock from whoever holds it", func(cmd *cobra.Command, args []string) error {
		return askBroker(cmd, 0, func(ctx context.Context, c api.Client) error {
			g, err := c.Revoke(ctx, args[0])
			if err == nil {
				cmd.Printf("Revoked %s from %s, who had token %d.\n", report.Harmless(g.Name), report.Harmless(g.Owner), g.Token)
			}
			return err
		})
	})
	cmd.Long = cmd.Short + ".\n" + remoteHelp
	return cmd
}

// lockVerb returns a command about one lock.
func lockVerb(use, short string, run func(*cobra.Command, []string) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Long:  short + ".\n" + lockHelp,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return fmt.Errorf("lock %s takes one argument, the lock's NAME", cmd.Name())
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return withLockStatus(run(cmd, args)) },
	}
	remoteFlags(cmd)
	return cmd
}

func withLockStatus(err error) error {
	if errors.Is(err, lock.ErrLost) {
		return exitError{statusLost, err}
	}
	if _, held := errors.AsType[*lock.HeldError](err); held || errors.Is(err, lock.ErrNotHolder) {
		return exitError{statusHeld, err}
	}
	return err
}

func requestFlags(cmd *cobra.Command, r *lock.Request) {
	r.TTL = 10 * time.Second
	ownerFlag(cmd, &r.Owner)
	parsedFlag(cmd, &r.TTL, "ttl", "the lock lasts for this `DURATION` after each heartbeat (default 10s)", when.Duration)
	parsedFlag(cmd, &r.Wait, "wait", "wait in line for up to this `DURATION` (default: not at all)", when.Duration)
}

// ownerFlag's default has no process id in it, so that a later command is the same owner.
func ownerFlag(cmd *cobra.Command, p *string) {
	cmd.Flags().StringVar(p, "owner", "", "the holder's `NAME` (default USER@HOST)")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("owner") {
			return nil
		}
		name := strconv.Itoa(os.Getuid()) // a container's user may have no name
		if u, err := user.Current(); err == nil {
			name = u.Username
		}
		host, err := os.Hostname()
		*p = name + "@" + host
		return err
	}
}
