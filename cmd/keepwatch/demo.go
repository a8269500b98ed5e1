package main

import (
	"errors"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/broker"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/demo"
	"github.com/keepwatch/keepwatch/plugin"
)

func demoCommand() *cobra.Command {
	var (
		db   string
		keep bool
	)
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a real broker drop the devices that fall silent",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			parsed, err := config.ParseDatabase(db)
			switch {
			case err != nil || parsed.Shared():
				return errors.New("the demo takes only a SQLite file, so that its fake devices stay out of a shared audit; try --db demo.db")
			case keep:
				return keepDemo(cmd, db)
			case cmd.Flags().Changed("mqtt") || cmd.Flags().Changed("http"):
				return errors.New("--mqtt and --http go with --keep")
			}
			return runDemo(cmd, db)
		},
	}
	// Variables and config files are left out: they name a real broker's audit.
	cmd.Flags().StringVar(&db, "db", defaultDB, "the demo's SQLite `FILE`")
	cmd.Flags().BoolVar(&keep, "keep", false, "run a larger fleet and the dashboard until interrupted")
	cmd.Flags().String("mqtt", "", "with --keep, MQTT's `HOST:PORT` (default: "+config.DefaultMQTT+", or else a free port)")
	cmd.Flags().String("http", "", "with --keep, the dashboard's `HOST:PORT` (default: "+config.DefaultHTTP+", or else a free port)")
	return cmd
}

func runDemo(cmd *cobra.Command, db string) error {
	if err := demo.Run(cmd.Context(), db, cmd.OutOrStdout(), cmd.ErrOrStderr()); err != nil {
		return err
	}
	cmd.Printf(`
Exactly the silent devices were dropped, and the audit says why. Try:

  %[1]s timeouts%[2]s
  %[1]s sessions%[2]s
  %[1]s why door%[2]s
  sqlite3 -box %[3]s 'select * from timeouts'
  sqlite3 -box %[3]s 'select end_reason, count(*) from session_leases group by 1'
  %[1]s demo --keep%[2]s
`, shellQuote(os.Args[0]), dbArgument(db), shellQuote(db))
	return nil
}

func keepDemo(cmd *cobra.Command, db string) error {
	flags := sources(cmd).Flags
	return demo.Keep(cmd.Context(), db, flags["mqtt"], flags["http"], cmd.ErrOrStderr(), func(b *broker.Broker, cfg *config.Config) {
		printAddresses(cmd, b, cfg)
		where := ""
		if addr := b.HTTPAddr().String(); addr != config.DefaultHTTP {
			where = " --http " + addr
		}
		cmd.Printf(`
A simulated fleet is running, and its first gateway is about to fail. Alerts are printed here.
Open the dashboard, or try these in another terminal. Ctrl-C ends it.

  %[1]s devices --problems%[2]s
  %[1]s why harbour/sensor-07%[2]s
  %[1]s why 'cold store'%[2]s
  %[1]s groups%[2]s
  %[1]s incidents%[2]s
  %[1]s alerts%[2]s
  %[1]s uptime%[2]s
  %[1]s timeouts --follow%[2]s
  %[1]s kick meter-1%[3]s
`, shellQuote(os.Args[0]), dbArgument(db), where)
		b.Hook().Subscribe(func(e plugin.Event) {
			if a, ok := e.(plugin.AlertChanged); ok {
				cmd.Printf("\nAlert %s: %s\n", a.Event(), a.Message())
			}
		})
	})
}

// dbArgument returns what a suggested command needs in order to find db.
func dbArgument(db string) string {
	if db == defaultDB {
		return ""
	}
	return " --db " + shellQuote(db)
}

var shellWord = regexp.MustCompile(`^[\w./-]+$`)

func shellQuote(s string) string {
	if shellWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
