//go:build unix

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// Run runs command in a process group of its own, passes signals on to
// that, and returns the exit status. If ctx ends, the group gets TERM, and KILL
// after grace. If this process dies, the group is killed.
//
// guardArgs are the arguments that make this program call [Guard].
func Run(ctx context.Context, command *exec.Cmd, grace time.Duration, guardArgs ...string) (status int, err error) {
	signals := make(chan os.Signal, 8)
	for _, s := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(s) { // as under nohup, which the command should inherit
			signal.Notify(signals, s)
		}
	}
	guard, orders, err := startGuard(guardArgs)
	if err != nil {
		return 0, fmt.Errorf("cannot start the process that guards the command: %w", err)
	}
	defer func() { _, _ = guard.Process.Kill(), guard.Wait() }()

	tty := openTerminal()
	defer tty.Close()
	mode, _ := term.GetState(int(tty.Fd()))
	command.SysProcAttr = dieWithParent()
	command.SysProcAttr.Setpgid = true
	// In a pipeline, a pager may need the terminal. Then the command gets it only by asking.
	if tty.foreground() == syscall.Getpgrp() && term.IsTerminal(0) && term.IsTerminal(1) {
		command.SysProcAttr.Foreground, command.SysProcAttr.Ctty = true, int(tty.Fd())
	}
	runtime.LockOSThread() // to Linux, the parent is this thread
	defer runtime.UnlockOSThread()
	err = command.Start()
	// Suspended, this process would send no heartbeats while the command ran on.
	signal.Ignore(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	if command.SysProcAttr.Foreground {
		defer tty.giveTo(syscall.Getpgrp())
	}
	if err != nil {
		return 0, StartError{err}
	}
	g := group(command.Process.Pid)
	fmt.Fprintln(orders, g)

	ended := make(chan struct{})
	go func() {
		defer close(ended)
		status, err = g.wait(tty)
	}()
	for {
		select {
		case s := <-signals:
			_ = g.signal(s.(syscall.Signal))
		case <-ctx.Done():
			g.stop(grace)
			<-ended
			if command.SysProcAttr.Foreground && mode != nil {
				_ = term.Restore(int(tty.Fd()), mode) // a killed editor leaves it raw
			}
			return status, err
		case <-ended:
			return status, err
		}
	}
}

// A group is a process group, which has the id of its leader.
type group int

func (g group) signal(s syscall.Signal) error { return unix.Kill(-int(g), s) }

func (g group) stop(grace time.Duration) {
	_, _ = g.signal(unix.SIGTERM), g.signal(unix.SIGCONT)
	// Nothing announces the end of a whole group.
	for late, poll := time.After(grace), time.Tick(10*time.Millisecond); g.signal(0) == nil; {
		select {
		case <-poll:
		case <-late:
			_ = g.signal(unix.SIGKILL)
			return
		}
	}
}

// wait returns the leader's exit status as a shell would. Meanwhile it undoes
// Ctrl-Z, and lends the terminal to the group if that stops for want of it.
func (g group) wait(tty terminal) (int, error) {
	own := syscall.Getpgrp()
	for {
		var s unix.WaitStatus
		_, err := unix.Wait4(int(g), &s, unix.WUNTRACED, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case s.Exited(), s.Signaled():
			if tty.foreground() == int(g) {
				tty.giveTo(own)
			}
			if s.Signaled() {
				return 128 + int(s.Signal()), nil
			}
			return s.ExitStatus(), nil
		case s.StopSignal() == unix.SIGTSTP:
			_ = g.signal(unix.SIGCONT)
		case s.StopSignal() == unix.SIGTTIN, s.StopSignal() == unix.SIGTTOU:
			if tty.foreground() == own {
				tty.giveTo(int(g))
			} else {
				time.Sleep(100 * time.Millisecond) // a shell's fg sends no signal to a running job
			}
			_ = g.signal(unix.SIGCONT)
		}
	}
}

// A terminal is the controlling terminal. If there is none, its methods do nothing.
type terminal struct{ *os.File }

func openTerminal() terminal {
	f, _ := os.Open("/dev/tty")
	return terminal{f}
}

func (t terminal) foreground() (pgid int) {
	pgid, _ = unix.IoctlGetInt(int(t.Fd()), unix.TIOCGPGRP)
	return pgid
}

func (t terminal) giveTo(pgid int) { _ = unix.IoctlSetPointerInt(int(t.Fd()), unix.TIOCSPGRP, pgid) }

// startGuard starts a process that reads a group's id from orders, and kills that
// group when orders is closed, as it is by the death of this process.
func startGuard(args []string) (guard *exec.Cmd, orders io.Writer, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	guard = exec.Command(self, args...)
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from signals to this group
	orders, err = guard.StdinPipe()
	if err != nil {
		return nil, nil, err
	}
	return guard, orders, guard.Start()
}

// Guard is the work of the process that [Run] starts beside the command. It returns
// [ErrNoGroup] if orders do not come from Run.
func Guard(orders io.Reader) error {
	var g group
	_, err := fmt.Fscanln(orders, &g)
	if err != nil || g <= 1 {
		return ErrNoGroup
	}
	_, _ = io.Copy(io.Discard, orders)
	return g.signal(unix.SIGKILL)
}
