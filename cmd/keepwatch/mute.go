package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/plugin/api"
	"github.com/keepwatch/keepwatch/storage"
)

const muteTimeHelp = "A TIME is a date and time in UTC (\"2027-01-09 22:00\"), RFC 3339, or a time ahead\n(+3h)."

func muteCommand() *cobra.Command {
	const short = "Hold back the alerts about a device, a group or everything"
	var q storage.MuteRequest
	cmd := &cobra.Command{
		Use:   "mute [ID | NAME]",
		Short: short,
		Long: short + ".\nWhat is still wrong when the mute ends is told then, and uptime counts muted time\n" +
			"apart. A gateway's mute covers its children. With no device and no --group,\neverything is muted; a terminal asks first, unless --all is given.\n\n" +
			muteTimeHelp + "\n\n" + remoteHelp,
		Example: "  keepwatch mute gw-07 --for 2h --reason 'new antenna'\n  keepwatch mute --group site-a --from +3h --for 6h",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			saidAll := q.All
			q.MuteTarget, err = muteTarget(cmd, args, q.MuteTarget)
			if err != nil {
				return err
			}
			if q.For == 0 && q.Until.IsZero() {
				return errors.New("say how long, with --for 2h or --until TIME")
			}
			if q.All && !saidAll && term.IsTerminal(int(os.Stdin.Fd())) && !confirmAll(cmd.Context(), cmd.InOrStdin(), cmd.ErrOrStderr()) {
				return errors.New("nothing was muted; name a device, or give --group")
			}
			return askBroker(cmd, 0, func(ctx context.Context, c api.Client) error {
				m, err := c.Mute(ctx, q)
				if err == nil {
					printMuted(cmd, m)
				}
				return err
			})
		},
	}
	targetFlags(cmd, &q.MuteTarget)
	parsedFlag(cmd, &q.For, "for", "for this `DURATION`, such as 2h or 3d", when.Duration)
	parsedFlag(cmd, &q.From, "from", "begin at this `TIME` (default: now)", timeAhead)
	parsedFlag(cmd, &q.Until, "until", "end at this `TIME`, in place of --for", timeAhead)
	cmd.MarkFlagsMutuallyExclusive("for", "until")
	cmd.Flags().StringVar(&q.Reason, "reason", "", "record this `TEXT` as the reason")
	remoteFlags(cmd)
	return cmd
}

func unmuteCommand() *cobra.Command {
	const short = "End the mutes of a device, a group or everything"
	var target storage.MuteTarget
	var id int64
	cmd := &cobra.Command{
		Use:   "unmute [ID | NAME]",
		Short: short,
		Long: short + ".\nIt ends that target's own mutes, active or scheduled, and no others. The time\n" +
			"that has passed stays muted.\n\n" + remoteHelp,
		Example: "  keepwatch unmute gw-07\n  keepwatch unmute --mute 12",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			one := cmd.Flags().Changed("mute")
			if one && (id <= 0 || len(args) > 0) {
				return errors.New("--mute takes the ID that `keepwatch mutes` shows, and no device")
			}
			target, err = muteTarget(cmd, args, target)
			if err != nil {
				return err
			}
			return askBroker(cmd, 0, func(ctx context.Context, c api.Client) (err error) {
				ended := make([]storage.Mute, 1)
				if one {
					ended[0], err = c.EndMute(ctx, id)
				} else {
					ended, err = c.Unmute(ctx, target)
				}
				if err == nil {
					printUnmuted(cmd, ended)
				}
				return err
			})
		},
	}
	targetFlags(cmd, &target)
	cmd.Flags().Int64Var(&id, "mute", 0, "only the mute with this `NUMBER`")
	cmd.MarkFlagsMutuallyExclusive("mute", "group", "all")
	remoteFlags(cmd)
	return cmd
}

func mutesCommand() *cobra.Command {
	var (
		l   = listing[storage.Mute]{columns: columns.Mutes, which: "newest"}
		q   storage.MuteQuery
		all bool
	)
	cmd := &cobra.Command{
		Use:     "mutes",
		Short:   "List the mutes that are active or scheduled",
		Long:    "List the mutes that are active or scheduled, newest first.",
		Example: "  keepwatch mutes\n  keepwatch mutes --all --group site-a --format csv",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !all {
				q.Since = time.Now()
			}
			return l.print(cmd, "mutes", func(ctx context.Context, s *storage.Store, limit int) report.Rows[storage.Mute] {
				q.Limit = limit
				return s.Mutes(ctx, q)
			})
		},
	}
	l.addFlags(cmd)
	l.addClientFlag(cmd, &q.ClientID)
	groupFlag(cmd, &q.Group)
	cmd.Flags().BoolVar(&all, "all", false, "also those that have ended")
	return cmd
}

func targetFlags(cmd *cobra.Command, t *storage.MuteTarget) {
	cmd.Flags().StringVar(&t.Group, "group", "", "the devices of this `GROUP`")
	cmd.Flags().BoolVar(&t.All, "all", false, "everything")
}

// muteTarget adds the arguments to what the flags have said.
func muteTarget(cmd *cobra.Command, args []string, t storage.MuteTarget) (storage.MuteTarget, error) {
	// An empty variable in a script must not stand for everything.
	if len(args) == 1 && args[0] == "" || cmd.Flags().Changed("group") && t.Group == "" {
		return t, errors.New("the id or group is empty")
	}
	if len(args) == 1 {
		t.ClientID = args[0]
	}
	if t == (storage.MuteTarget{}) && !cmd.Flags().Changed("all") {
		t.All = true
	}
	return t, t.Validate()
}

// timeAhead refuses a bare duration, which in other commands is a time ago.
func timeAhead(s string) (time.Time, error) {
	d, err := when.Duration(strings.TrimPrefix(s, "+"))
	switch {
	case err == nil && strings.HasPrefix(s, "+"):
		return time.Now().Add(d), nil
	case err == nil:
		return time.Time{}, fmt.Errorf("that is a time ago, and a mute cannot lie in the past; for a time ahead, write +%s", s)
	}
	t, err := when.Instant(s, time.Now())
	if err != nil {
		return t, errors.New(`want a time ahead (+3h), a date and time in UTC ("2027-01-09 22:00") or RFC 3339`)
	}
	return t, nil
}

// confirmAll asks whether everything is meant. An interrupt is a no.
func confirmAll(ctx context.Context, in io.Reader, out io.Writer) bool {
	_, _ = io.WriteString(out, "Mute every device, so that no alert is sent? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

func printMuted(cmd *cobra.Command, m storage.Mute) {
	const layout = time.DateTime + " MST"
	what := m.String()
	if m.Children {
		what += " and its children"
	}
	if m.From.After(m.CreatedAt) {
		what += " from " + m.From.Format(layout)
	}
	cmd.Printf("Muted %s until %s (mute %d).\n", what, m.Until.Format(layout), m.ID)
	if m.All {
		cmd.Println("Nobody is alerted meanwhile. To end that: keepwatch unmute --all")
	}
}

func printUnmuted(cmd *cobra.Command, ended []storage.Mute) {
	for _, m := range ended {
		if m.From.Equal(m.Until) {
			cmd.Printf("Cancelled mute %d of %v, which had not begun.\n", m.ID, m.MuteTarget)
		} else {
			cmd.Printf("Unmuted %v (mute %d).\n", m.MuteTarget, m.ID)
		}
	}
}
