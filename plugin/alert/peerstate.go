package alert

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/internal/clock"
	"github.com/keepwatch/keepwatch/storage"
)

// A broker that cannot write its MQTT state says so to the others, since the one that
// decides cannot see it. It repeats that, for those that start later or miss a notice.
const (
	failingRepeat = 5 * time.Second
	failingLapse  = 3 * failingRepeat
)

// reportState runs until the alerter is closed. While all is well it makes no query.
func (a *Alerter) reportState() {
	var reportedAt time.Time // zero while all is well
	for range clock.Every(a.ctx, sampleEvery) {
		failing := a.stateErr() != nil
		switch {
		case failing && time.Since(reportedAt) >= failingRepeat:
			reportedAt = time.Now()
			a.run.Peers().Notify(storage.Notice{Kind: storage.NoticeStateFailing, ClientID: a.hook.Node()})
		case !failing && !reportedAt.IsZero():
			reportedAt = time.Time{}
			a.run.Peers().Notify(storage.Notice{Kind: storage.NoticeStateWell, ClientID: a.hook.Node()})
		}
	}
}

// failingPeers are the brokers that have reported so. It is safe for concurrent use.
type failingPeers struct {
	mu      sync.Mutex
	heardAt map[string]time.Time // by node
}

func (f *failingPeers) note(node string, failing bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if failing {
		f.heardAt[node] = time.Now()
	} else {
		delete(f.heardAt, node)
	}
}

func (f *failingPeers) nodes() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.heardAt, func(_ string, at time.Time) bool { return time.Since(at) > failingLapse })
	return slices.Collect(maps.Keys(f.heardAt))
}
