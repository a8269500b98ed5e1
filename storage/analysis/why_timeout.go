package analysis

import (
	"context"

	"github.com/keepwatch/keepwatch/storage"
)

// explainingKinds are the kinds of timeout behind each state. An offline device's is the
// last of any kind, since that ended its session.
var explainingKinds = map[storage.State]storage.TimeoutKind{
	storage.Online:  storage.KindKeepalive,
	storage.Stale:   storage.KindData,
	storage.Overdue: storage.KindWake,
}

// recentTimeouts is how many are searched for the one that explains a state.
const recentTimeouts = 200

// timeoutBehind returns the timeout of a device's latest session that explains its
// state, or nil if there is none.
func (a Audit) timeoutBehind(ctx context.Context, d storage.Device) (*storage.Timeout, error) {
	kind := explainingKinds[d.State]
	for t, err := range a.store.Timeouts(ctx, storage.TimeoutQuery{ClientID: d.ClientID, Page: storage.Page{Limit: recentTimeouts}}) {
		if err != nil || t.SessionID != d.SessionID {
			return nil, err
		}
		if kind == "" || t.Kind == kind && (kind != storage.KindData || t.Topic == d.DataTopic) {
			return &t, nil
		}
	}
	return nil, nil
}
