// Keepwatch is an MQTT broker that disconnects devices that fall silent, and
// the commands that read its audit. See docs/cli.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/plugin/alert/notify"
)

func main() {
	notify.GuardDefaultTransport()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal kills
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run runs one command line and returns its exit status. A failure is one
// line on stderr.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "keepwatch",
		Short:         "An MQTT broker that knows which devices are alive, and can show why one is not",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		serveCommand(), checkCommand(), demoCommand(),
		devicesCommand(), groupsCommand(), whyCommand(), uptimeCommand(), incidentsCommand(), alertsCommand(), adviseCommand(),
		timeoutsCommand(), sessionsCommand(),
		refusalsCommand(), denialsCommand(), actionsCommand(),
		muteCommand(), unmuteCommand(), mutesCommand(),
		kickCommand(), forgetCommand(), lockCommand(),
		pruneCommand(), backupCommand(), copyCommand(),
		versionCommand(),
	)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	status := 1
	if exit, ok := errors.AsType[exitError](err); ok {
		status = exit.status
		if exit.cause == nil {
			return status
		}
	} else if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	say(stderr, "keepwatch: %s", strings.Join(strings.Fields(hidePasswords(err.Error(), args)), " "))
	return status
}

var credentials = regexp.MustCompile(`(?is)://.*@|password\s*=.+`)

// hidePasswords takes those in args out of message. A database URL in the wrong
// place, such as without its --db, is quoted by whatever refuses it.
func hidePasswords(message string, args []string) string {
	for _, arg := range args {
		for _, secret := range credentials.FindAllString(arg, -1) {
			quoted := strconv.Quote(secret)
			message = strings.NewReplacer(secret, "…", quoted[1:len(quoted)-1], "…").Replace(message)
		}
	}
	return message
}

// An exitError has an exit status of its own. Without a cause, nothing is printed.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			cmd.Println("keepwatch version", version())
		},
	}
}

// version returns the tag or commit that the go command stamped into the binary.
func version() string {
	v := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		v = info.Main.Version
	}
	return fmt.Sprintf("%s %s %s/%s", v, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
