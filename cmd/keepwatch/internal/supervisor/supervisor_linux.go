package supervisor

import "syscall"

// dieWithParent kills the command even if its guard has been killed too.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
