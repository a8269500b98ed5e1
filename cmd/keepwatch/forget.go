package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/api"
)

// forgetAllTimeout leaves the audit time to take millions of devices.
const forgetAllTimeout = 30 * time.Minute

func forgetCommand() *cobra.Command {
	const short = "Take devices that are gone for good out of presence"
	var s plugin.Selection
	var age string
	cmd := &cobra.Command{
		Use:   "forget [ID | PATTERN]",
		Short: short,
		Long: short + ".\nName one, or select many by a pattern, --group and --older-than, which must all\n" +
			"match. In a pattern, * is any run of characters. Connected devices, and those in\nthe inventory, are kept.\n" + remoteHelp,
		Example: "  keepwatch forget gw-07\n  keepwatch forget 'test-*' --older-than 30d --dry-run",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if cmd.Flags().Changed("older-than") {
				s.OlderThan, err = when.Retention(age)
				if err == nil && s.OlderThan == 0 {
					err = errors.New("want more than 0")
				}
				if err != nil {
					return fmt.Errorf("--older-than: %w", err)
				}
			}
			// An empty variable in a script must not widen the selection.
			if len(args) == 1 && args[0] == "" || cmd.Flags().Changed("group") && s.Group == "" {
				return errors.New("the id, pattern or group is empty")
			}
			if len(args) == 1 {
				return forgetNamed(cmd, args[0], s)
			}
			return forgetAll(cmd, s)
		},
	}
	cmd.Flags().StringVar(&s.Group, "group", "", "only the devices of this `GROUP`")
	cmd.Flags().StringVar(&age, "older-than", "", "only those not heard for this `DURATION`, such as 30d")
	cmd.Flags().BoolVar(&s.DryRun, "dry-run", false, "list them, and forget nothing")
	remoteFlags(cmd)
	return cmd
}

// forgetNamed takes an id or a pattern.
func forgetNamed(cmd *cobra.Command, name string, s plugin.Selection) error {
	switch {
	case strings.Contains(name, "*"):
		s.Pattern = name
	case s == plugin.Selection{}:
		return actOnDevice(cmd, name, api.Client.Forget, "Forgot %s. Its sessions and timeouts stay in the audit.\n")
	default:
		s.Pattern = escapeID(name)
	}
	return forgetAll(cmd, s)
}

// escapeID returns the pattern for one id.
var escapeID = strings.NewReplacer("#", `\#`, "+", `\+`, "?", `\?`, "^", `\^`).Replace

func forgetAll(cmd *cobra.Command, s plugin.Selection) error {
	if err := s.Validate(); err != nil {
		return err
	}
	var result api.ForgetResult
	err := askBroker(cmd, forgetAllTimeout, func(ctx context.Context, c api.Client) (err error) {
		result, err = c.ForgetAll(ctx, s)
		return err
	})
	if err != nil {
		return err
	}
	for _, id := range result.ClientIDs {
		cmd.Println(report.Harmless(id))
	}
	if more := result.Forgotten - len(result.ClientIDs); more > 0 {
		cmd.Printf("and %d more\n", more)
	}
	devices := wording.Count(result.Forgotten, "device")
	switch {
	case result.Forgotten+result.Connected+result.Listed == 0:
		cmd.Printf("There are no devices %v.\n", s) // which quotes its texts
	case s.DryRun:
		cmd.Printf("Would forget %s.\n", devices)
	default:
		cmd.Printf("Forgot %s. Sessions and timeouts stay in the audit.\n", devices)
	}
	if result.Connected > 0 {
		cmd.Printf("Connected, and so kept: %d.\n", result.Connected)
	}
	if result.Listed > 0 {
		cmd.Printf("In the inventory, and so kept: %d.\n", result.Listed)
	}
	return nil
}
