package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

func devicesCommand() *cobra.Command {
	var (
		l = listing[storage.Device]{columns: columns.Devices, which: "first"}
		q storage.DeviceQuery
	)
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "List each device's state, problems first",
		Long: "List each device's state, problems first. A problem is a device that is stale,\n" +
			"overdue, never seen, flapping, fought over, or offline without a goodbye.",
		Example: "  keepwatch devices --problems\n  keepwatch devices --group site-a --state offline",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if l.format == formatTable {
				l.columns = withFlags(l.columns)
			}
			var (
				broker    storage.BrokerStatus
				connected bool
			)
			err := l.print(cmd, "devices", func(ctx context.Context, s *storage.Store, limit int) report.Rows[storage.Device] {
				q.Limit = limit
				page, err := s.Devices(ctx, q)
				if err == nil {
					broker, err = s.Broker(ctx)
				}
				connected = slices.ContainsFunc(page.Devices, func(d storage.Device) bool { return d.State.Connected() })
				return rowsOf(page.Devices, err)
			})
			switch {
			case err != nil:
			case !broker.Running && !broker.AliveAt.IsZero():
				say(cmd.ErrOrStderr(), "No broker is running, so nothing is known after %s.", utc(broker.AliveAt))
			case !connected || l.format != formatTable:
			case l.db.Shared():
				say(cmd.ErrOrStderr(), "Pings are not recorded, so a connected device was last heard at the time shown or later.")
			default:
				say(cmd.ErrOrStderr(), "For connected devices, the audit learns of packets up to a minute late.")
			}
			return err
		},
	}
	l.addFlags(cmd)
	cmd.Flags().BoolVar(&q.ProblemsOnly, "problems", false, "only the devices that need a look")
	cmd.Flags().BoolVar(&q.UnlistedOnly, "unlisted", false, "only the devices that are not in the inventory")
	choiceFlag(cmd, &q.State, "state", "only this `STATE`", storage.States())
	groupFlag(cmd, &q.Group)
	cmd.Flags().StringVar(&q.Gateway, "gateway", "", "only the children of the gateway with this `ID`")
	cmd.Flags().StringVar(&q.Search, "search", "", "only client ids and names that contain this `TEXT`, in any case")
	return cmd
}

func groupFlag(cmd *cobra.Command, p *string) {
	cmd.Flags().StringVar(p, "group", "", "only the devices of this `GROUP`")
}

// withFlags has a table's WHY show the flags too, which have columns only in exports.
func withFlags(all []report.Column[storage.Device]) []report.Column[storage.Device] {
	all = slices.Clone(all)
	why := slices.IndexFunc(all, func(c report.Column[storage.Device]) bool { return c.Name == "reason" })
	all[why].Value = func(d *storage.Device) report.Value {
		words := strings.Fields(string(d.Reason))
		if d.Flapping {
			words = append(words, "flapping")
		}
		if d.RivalAddr != "" {
			words = append(words, "id_conflict")
		}
		return report.Text(strings.Join(words, ", ")).If(len(words) > 0)
	}
	return all
}
