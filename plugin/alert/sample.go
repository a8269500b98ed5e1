package alert

import (
	"context"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/plugin/alert/internal/outbox"
	"github.com/keepwatch/keepwatch/storage"
)

// A BusyError from a [Receiver] asks for a pause before the next attempt.
type BusyError = outbox.BusyError

// SendSample makes one attempt to send r a made-up alert of an entry, and then its
// resolution, so that nothing stays open. Neither is recorded.
func SendSample(ctx context.Context, entry string, r Receiver) error {
	now := time.Now()
	a := Alert{
		ID: now.UnixMicro(), Name: entry, Kind: storage.AlertOffline, ClientID: "keepwatch-test", Devices: []string{"keepwatch-test"},
		Since: now, FiredAt: now, Text: fmt.Sprintf("This is a test of keepwatch's alerts for %q. Nothing is wrong.", entry),
	}
	send := func(ctx context.Context) error { return r.Send(ctx, a) }
	if err := outbox.Attempt(ctx, send); err != nil {
		return err
	}
	a.ResolvedAt, a.ResolvedText = time.Now(), fmt.Sprintf("The test of keepwatch's alerts for %q is over.", entry)
	return outbox.Attempt(ctx, send)
}
