package main

import (
	"io"
	"os"

	"golang.org/x/term"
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
