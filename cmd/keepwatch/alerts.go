package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/storage"
)

func alertsCommand() *cobra.Command {
	var (
		l = listing[storage.Alert]{columns: columns.Alerts, which: "newest"}
		q storage.AlertQuery
	)
	cmd := &cobra.Command{
		Use:   "alerts",
		Short: "List alerts, and whether they were delivered",
		Long: "List alerts, and whether they were delivered, newest first. An alert matches a\n" +
			"time range if it was open at any moment of it. JSON and CSV also have its text,\n" +
			"its devices and each delivery.\n\n" + timeHelp,
		Example: "  keepwatch alerts --open\n  keepwatch alerts --undelivered --format json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return l.print(cmd, "alerts", func(ctx context.Context, s *storage.Store, limit int) report.Rows[storage.Alert] {
				q.Since, q.Until, q.Limit = l.window.Since, l.window.Until, limit
				return s.Alerts(ctx, q)
			})
		},
	}
	l.addFlags(cmd)
	l.addWindowFlags(cmd)
	l.addClientFlag(cmd, &q.ClientID)
	groupFlag(cmd, &q.Group)
	choiceFlag(cmd, &q.Kind, "kind", "only this `KIND`", storage.AlertKinds())
	cmd.Flags().StringVar(&q.Name, "name", "", "only those of the entry with this `NAME`")
	cmd.Flags().BoolVar(&q.Open, "open", false, "only alerts that are not resolved")
	cmd.Flags().BoolVar(&q.Undelivered, "undelivered", false, "only alerts that a receiver is still to get")
	cmd.AddCommand(alertsTestCommand())
	return cmd
}

func alertsTestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "test [NAME]",
		Short: "Send a sample alert to each receiver",
		Long: "Send a sample alert and its resolution to each receiver in the config file, or to\n" +
			"those of one entry, and print each outcome. The exit status is 1 if any failed.\n" +
			"It needs no running broker, and records nothing.",
		Example: "  keepwatch alerts test --config /etc/keepwatch/keepwatch.yaml",
		Args:    cobra.MaximumNArgs(1),
		RunE:    testAlerts,
	}
	configFlags(cmd)
	return cmd
}

func testAlerts(cmd *cobra.Command, names []string) error {
	cfg, err := config.Load(sources(cmd))
	if err != nil {
		return err
	}
	opts, err := cfg.AlertOptions()
	if err != nil {
		return err
	}
	if len(names) > 0 {
		opts.Entries = slices.DeleteFunc(opts.Entries, func(e alert.Entry) bool { return e.Name != names[0] })
		if len(opts.Entries) == 0 {
			return fmt.Errorf("no entry of alerts is named %q", names[0])
		}
	}
	outcomes, failed := sendSamples(cmd.Context(), opts.Entries), 0
	for _, o := range outcomes {
		if o.err != nil {
			failed++
			say(cmd.OutOrStdout(), "%s: %s: failed: %v", o.entry, o.receiver, o.err)
		} else {
			say(cmd.OutOrStdout(), "%s: %s: delivered", o.entry, o.receiver)
		}
	}
	switch {
	case len(outcomes) == 0:
		return errors.New("there is no receiver to test: give --config a file whose alerts have a webhook, alertmanager or notify")
	case failed > 0:
		return fmt.Errorf("%d of %d receivers did not take the sample", failed, len(outcomes))
	}
	return nil
}

type outcome struct {
	entry, receiver string
	err             error
}

// sendSamples tries all the receivers at once.
func sendSamples(ctx context.Context, entries []alert.Entry) (outcomes []*outcome) {
	var sending sync.WaitGroup
	for _, e := range entries {
		for _, r := range e.Receivers {
			o := &outcome{entry: e.Name, receiver: r.Name()}
			outcomes = append(outcomes, o)
			sending.Go(func() { o.err = alert.SendSample(ctx, e.Name, r) })
		}
	}
	sending.Wait()
	return outcomes
}
