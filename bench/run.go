//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// This program starts itself again, in the role that roleEnv names.
const (
	roleEnv    = "KEEPWATCH_BENCH_ROLE"
	loadRole   = "load"   // one run of one suite
	brokerRole = "broker" // a contender that is mochi as a library
)

func self(ctx context.Context, role string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, get(os.Executable()), args...)
	cmd.Env = append(os.Environ(), roleEnv+"="+role)
	return cmd
}

// dieWithParent keeps a process from outliving the one that started it.
var dieWithParent = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

// A figure is one measurement of one run.
type figure struct {
	Metric string
	Value  float64
}

// runApart runs the suite once, in a process of its own, so that a run can fail or
// hang anywhere and leave nothing behind. With an error it returns the figures so far.
func (s suite) runApart(contender string) (figures []figure, err error) {
	dir := get(os.MkdirTemp("", "keepwatch-bench"))
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(background, *limit)
	defer cancel()

	var complaints strings.Builder
	cmd := self(ctx, loadRole, "-scale", fmt.Sprint(*scale), "-keepwatch", *keepwatch, s.name, contender)
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = append(cmd.Env, "TMPDIR="+dir), &complaints, dieWithParent
	out, err := cmd.Output()
	for line := range bytes.Lines(out) {
		var f figure
		must(json.Unmarshal(line, &f))
		figures = append(figures, f)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return figures, fmt.Errorf("hung: not done after %v", *limit)
	case err != nil:
		first, _, _ := strings.Cut(complaints.String(), "\n")
		return figures, fmt.Errorf("%s (%w)", first, err)
	}
	return figures, nil
}

// note records a figure of this run.
func note(metric string, value float64) {
	must(json.NewEncoder(os.Stdout).Encode(figure{metric, value}))
}

// tempDir returns a new directory, which lasts as long as this run.
func tempDir() string { return get(os.MkdirTemp("", "")) }

// must ends this run on an error. Its brokers die with it.
func must(err error) {
	if err != nil {
		_ = log.Output(2, err.Error())
		os.Exit(1)
	}
}

// get is must for a call that also returns a value.
func get[T any](v T, err error) T {
	if err != nil {
		_ = log.Output(2, err.Error())
		os.Exit(1)
	}
	return v
}
