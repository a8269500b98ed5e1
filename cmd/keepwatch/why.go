package main

import (
	"encoding/json"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/database"
	"github.com/keepwatch/keepwatch/internal/columns"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func whyCommand() *cobra.Command {
	var (
		db config.Database
		as format
		at time.Time
	)
	cmd := &cobra.Command{
		Use:     "why ID",
		Short:   "Explain a device's state, and show its latest sessions",
		Long:    "Explain a device's state, and show its latest sessions. With --at, say whether it\nwas online then. ID is a client id, or a name in the inventory.\n\n" + timeHelp,
		Example: "  keepwatch why gw-07\n  keepwatch why gw-07 --at \"2027-01-02 03:15:00\"",
		Args:    oneID,
		RunE: func(cmd *cobra.Command, args []string) error {
			store, err := database.Open(cmd.Context(), db, database.Read)
			if err != nil {
				return err
			}
			defer store.Close()
			p := startProgress(cmd, "Reading")
			var w analysis.Why
			if cmd.Flags().Changed("at") {
				w, err = analysis.Of(store).WhyAt(cmd.Context(), args[0], at)
			} else {
				w, err = analysis.Of(store).Why(cmd.Context(), args[0])
			}
			p.stop()
			w.Lagging = true
			switch {
			case err != nil:
				return err
			case as == formatJSON:
				return json.NewEncoder(cmd.OutOrStdout()).Encode(columns.WhyOf(w, time.UTC))
			}
			return printWhy(cmd, w)
		},
	}
	dbFlag(cmd, &db)
	timeFlag(cmd, &at, "at", "explain its state at this `TIME`, instead of now")
	formatFlag(cmd, &as, formatTable, formatJSON)
	return cmd
}

func printWhy(cmd *cobra.Command, w analysis.Why) error {
	out := cmd.OutOrStdout()
	for _, sentence := range w.Sentences(time.UTC) {
		say(out, "%s", sentence)
	}
	if len(w.Sessions) == 0 {
		return nil
	}
	cmd.Println()
	rest := without(without(columns.Sessions, "client_id"), "name")
	if !w.Shared {
		rest = without(rest, "node")
	}
	return report.Table(out, rest, rowsOf(w.Sessions, nil), terminalWidth(out))
}
