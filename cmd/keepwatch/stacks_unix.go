//go:build unix

package main

import (
	"os"
	"strings"
	"syscall"
)

// Go starts each goroutine with a stack of the average size, which mochi's
// readers raise to twice what its writers need: 4 KB a device. Only GODEBUG can
// turn that off, and only at the start of a process, so serve starts again.
//
// Unlike main, init is sure to be on the first thread, whose parent-death signal
// is the one that a supervisor has set.
func init() {
	const setting = "adaptivestackstart="
	debug := os.Getenv("GODEBUG")
	if len(os.Args) < 2 || os.Args[1] != "serve" || strings.Contains(debug, setting) {
		return
	}
	self, err := os.Executable()
	if err == nil && os.Setenv("GODEBUG", strings.TrimPrefix(debug+","+setting+"0", ",")) == nil {
		_ = syscall.Exec(self, os.Args, os.Environ()) // without it, serve only takes more memory
	}
}
