// Package supervisor runs a command so that neither it nor its children outlive
// a context, or this process.
package supervisor

import "errors"

// ErrNoGroup means that Guard was not told which process group to kill.
var ErrNoGroup = errors.New("no process group to guard")

// A StartError says why the command could not be started.
type StartError struct{ Err error }

func (e StartError) Error() string { return e.Err.Error() }
func (e StartError) Unwrap() error { return e.Err }
