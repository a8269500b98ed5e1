//go:build unix && !linux

package supervisor

import "syscall"

// dieWithParent leaves it to the guard.
func dieWithParent() *syscall.SysProcAttr { return new(syscall.SysProcAttr) }
