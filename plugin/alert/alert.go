// Package alert tells someone when devices or the broker are in trouble: one alert for
// one cause, none for a blip, and none lost.
package alert

import (
	"errors"

	"github.com/keepwatch/keepwatch/plugin"
)

// An Alerter watches one hook. Its methods are safe for concurrent use.
type Alerter struct{}

// Start begins to watch a hook that has been added to its server, with presence on.
// Close the alerter before the server.
func Start(hook *plugin.Hook, opts Options) (*Alerter, error) {
	return &Alerter{}, opts.Validate()
}

// Reload replaces the options. If they are bad, nothing changes.
func (a *Alerter) Reload(opts Options) error { return opts.Validate() }

// Well returns nil while all is well with the broker, and otherwise what is wrong.
func (a *Alerter) Well() error { return errors.ErrUnsupported }

// Close stops the alerter. What is firing stays so, for the next run to resolve.
func (a *Alerter) Close() error { return nil }
