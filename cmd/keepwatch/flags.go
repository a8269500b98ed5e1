package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/when"
)

const defaultDB = "keepwatch.db"

func dbFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "db", defaultDB, "the audit's SQLite `FILE`")
}

// parsedFlag adds a flag whose argument parse turns into *p.
func parsedFlag[T any](cmd *cobra.Command, p *T, name, usage string, parse func(string) (T, error)) {
	cmd.Flags().Func(name, usage, func(s string) (err error) {
		*p, err = parse(s)
		return err
	})
}

func timeFlag(cmd *cobra.Command, p *time.Time, name, usage string) {
	parsedFlag(cmd, p, name, usage, func(s string) (time.Time, error) {
		return when.Instant(s, time.Now())
	})
}

// choiceFlag adds a flag that takes, and completes to, one of choices.
func choiceFlag[T ~string](cmd *cobra.Command, p *T, name, usage string, choices []T) {
	words := make([]string, len(choices))
	for i, c := range choices {
		words[i] = string(c)
	}
	list := strings.Join(words, ", ")
	parsedFlag(cmd, p, name, usage+": "+list, func(s string) (T, error) {
		if !slices.Contains(words, s) {
			return "", fmt.Errorf("want one of %s", list)
		}
		return T(s), nil
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}
