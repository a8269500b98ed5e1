package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/internal/wording"
)

// terminalWidth returns the width of w in cells, or 0 if it is not a terminal.
func terminalWidth(w io.Writer) int {
	if f, ok := w.(*os.File); ok {
		if width, _, err := term.GetSize(int(f.Fd())); err == nil {
			return width
		}
	}
	return 0
}

// say prints a paragraph that fits the terminal.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, report.Wrap(fmt.Sprintf(format, args...), terminalWidth(w)))
}

// A progress is a line on stderr, if that is a terminal, that says that work is
// going on. Work that is soon over never shows it.
type progress struct {
	rows atomic.Int64
	stop func() // erases the line; may be called again
}

func startProgress(cmd *cobra.Command, doing string) *progress {
	p := &progress{stop: func() {}}
	if terminalWidth(cmd.ErrOrStderr()) == 0 {
		return p
	}
	quit, done := make(chan struct{}), make(chan struct{})
	p.stop = sync.OnceFunc(func() { close(quit); <-done })
	go func() {
		defer close(done)
		erase := ""
		for start, tick := time.Now(), time.Tick(500*time.Millisecond); ; erase = "\r\x1b[K" {
			select {
			case <-quit:
				cmd.PrintErr(erase)
				return
			case <-tick:
			}
			cmd.PrintErrf("%s%s… %.0f s", erase, doing, time.Since(start).Seconds())
			if n := p.rows.Load(); n > 0 {
				cmd.PrintErr(", ", wording.Count(n, "row"))
			}
		}
	}()
	return p
}

// yieldTo returns out such that writing to it stops p, unless out is a file. What
// reads a pipe, such as a pager, may well use the same terminal.
func (p *progress) yieldTo(out io.Writer) io.Writer {
	if f, ok := out.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			return out
		}
	}
	return yielding{out, p}
}

type yielding struct {
	out io.Writer
	p   *progress
}

func (y yielding) Write(b []byte) (int, error) {
	y.p.stop()
	return y.out.Write(b)
}
