package broker

import (
	"context"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
)

// DemoName is the name of the demo's node and of its listener.
const DemoName = "demo"

// HoldsOnlyDemos reports whether an audit has sessions of the demo, and no others.
func HoldsOnlyDemos(ctx context.Context, store *storage.Store) (only bool, err error) {
	for s, err := range store.Sessions(ctx, storage.SessionQuery{}) {
		if err != nil {
			return false, err
		}
		only = s.Node == DemoName && (s.Listener == DemoName || s.Gateway() != "")
		if !only {
			break
		}
	}
	return only, nil
}

// forgetDemos keeps the demo's devices from becoming a real broker's problems, and
// raising its alerts. By default, the two have the same audit.
func (b *Broker) forgetDemos(ctx context.Context) error {
	if b.hook.Node() == DemoName {
		return nil
	}
	only, err := HoldsOnlyDemos(ctx, b.store)
	if err != nil || !only {
		return err
	}
	result, err := b.hook.ForgetAll(ctx, plugin.Selection{Pattern: "*"})
	if len(result.Forgotten) > 0 {
		b.log.Always.Info("forgot the devices that the demo left in this audit", "devices", len(result.Forgotten))
	}
	return err
}
