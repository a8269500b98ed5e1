package refusal

import (
	"hash/maphash"
	"strings"

	"github.com/keepwatch/keepwatch/storage"
)

// A quota bounds the tallies of clients that are not known devices.
type quota struct{ perHost, total int }

var (
	// firstQuota is for the first refusal of its kind. A storm uses it up.
	firstQuota = quota{perHost: 500, total: 2000}
	// repeatQuota leaves room for a client that tries again, as a real one does.
	repeatQuota = quota{perHost: 2000, total: 5000}
)

const (
	// perClient is how many tallies a client id gets before the rest are mixed.
	perClient = 8
	// recentSlots, which take 1 MB, remember a refusal for about as many later ones.
	recentSlots = 1 << 18
)

// A key is what the refusals of one tally have in common.
type key struct {
	clientID, username, host string
	reason                   storage.RefusalReason // "" for publishes
	topic                    string                // "" for connections
	mixed                    bool
}

// clone parts k from the packets, perhaps huge, in which its text came.
func (k key) clone() key {
	for _, s := range []*string{&k.clientID, &k.username, &k.host, &k.topic} {
		*s = strings.Clone(*s)
	}
	return k
}

// A tally is a row of the audit that can still grow.
type tally struct {
	storage.Refusal
	topic   string
	serial  int64
	added   int64 // refusals that came since it was last reported
	changed bool  // since then
}

// A book decides in which tally a refusal is counted. The zero book is empty.
type book struct {
	tallies   map[key]*tally
	byClient  map[string]int
	byHost    map[string]int // of strangers
	strangers int

	// recent has a fingerprint of the keys that were lately denied a tally. Each
	// replaces the one before it in its slot.
	recent *[recentSlots]uint32
	seed   maphash.Seed
}

// find returns the tally for a refusal, which is new if its Count is 0. It calls known
// if it must know whether the client is a device. If the same refusal came before and found
// no room, find also returns the mixed tally that took it.
func (b *book) find(k key, known func() bool) (t, earlier *tally) {
	if b.tallies == nil {
		*b = book{tallies: map[key]*tally{}, byClient: map[string]int{}, byHost: map[string]int{}, seed: maphash.MakeSeed()}
	}
	host, rest := k.host, key{reason: k.reason, mixed: true}
	if b.tallies[k] == nil && k.clientID != "" && b.byClient[k.clientID] >= perClient {
		k = key{clientID: k.clientID, reason: k.reason, mixed: true}
	}
	switch {
	case b.tallies[k] != nil, k.clientID != "" && known():
	case b.hasRoom(host, firstQuota):
		b.admit(host)
	case b.hasRoom(host, repeatQuota) && b.repeats(k):
		b.admit(host)
		earlier = b.tallies[rest]
	default:
		k = rest
	}
	return b.open(k), earlier
}

func (b *book) admit(host string) {
	b.strangers++
	b.byHost[strings.Clone(host)]++
}

func (b *book) hasRoom(host string, q quota) bool {
	return b.strangers < q.total && b.byHost[host] < q.perHost
}

// repeats reports whether it was lately asked about k.
func (b *book) repeats(k key) bool {
	if b.recent == nil {
		b.recent = new([recentSlots]uint32)
	}
	hash := maphash.Comparable(b.seed, k)
	slot, fingerprint := &b.recent[hash%recentSlots], uint32(hash>>32)|1
	was := *slot
	*slot = fingerprint
	return was == fingerprint
}

func (b *book) open(k key) *tally {
	if t := b.tallies[k]; t != nil {
		return t
	}
	k = k.clone()
	t := new(tally)
	t.ClientID, t.Username, t.Reason, t.Mixed = k.clientID, k.username, k.reason, k.mixed
	b.tallies[k] = t
	b.byClient[k.clientID]++
	return t
}
