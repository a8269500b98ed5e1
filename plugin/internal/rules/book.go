package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/plugin/internal/glob"
)

// A Policy is what the rules, taken together, say about one client. It is
// comparable, so that the clients with the same one can share it.
type Policy struct {
	Group      string
	Ignore     bool
	Data       Data
	WakeEvery  time.Duration // 0 unless the device sleeps
	WakeLimit  time.Duration // WakeEvery with its grace
	MaxSilence time.Duration
}

// Data is what a connected device must publish.
type Data struct {
	Limit      time.Duration // with its grace; 0 if no data is expected
	Filter     string        // "" if any topic counts
	Disconnect bool
}

// Cap applies MaxSilence to a timeout, where 0 is no timeout.
func (p Policy) Cap(timeout time.Duration) time.Duration {
	if p.MaxSilence != 0 && (timeout == 0 || timeout > p.MaxSilence) {
		return p.MaxSilence
	}
	return timeout
}

// A Book is a list of rules, indexed. It does not change.
type Book struct {
	rules        []Rule
	byID, byUser *glob.Index
}

// NewBook indexes valid rules.
func NewBook(rules []Rule) *Book {
	ids, users := make([]string, len(rules)), make([]string, len(rules))
	uses := map[string]int{}
	for _, r := range rules {
		uses[r.ClientID]++
	}
	for i, r := range rules {
		// A rule with both patterns is found by its id, unless that is a common one.
		if r.Username == "" || r.ClientID != "" && uses[r.ClientID] == 1 {
			ids[i] = r.ClientID
		} else {
			users[i] = r.Username
		}
	}
	return &Book{slices.Clone(rules), glob.NewIndex(ids), glob.NewIndex(users)}
}

// For returns a client's policy. Each setting comes from the first matching rule
// that has it.
func (b *Book) For(clientID, username string) (p Policy) {
	found := slices.AppendSeq(make([]int, 0, 16), b.byID.Candidates(clientID))
	found = slices.AppendSeq(found, b.byUser.Candidates(username))
	slices.Sort(found)
	for _, i := range found {
		r := &b.rules[i]
		if !r.matches(clientID, username) {
			continue
		}
		p.Group = cmp.Or(p.Group, r.Group)
		p.Ignore = p.Ignore || r.Ignore
		p.MaxSilence = cmp.Or(p.MaxSilence, r.MaxSilence)
		if p.Data.Limit == 0 && r.PublishEvery != 0 {
			p.Data = Data{r.withGrace(r.PublishEvery), r.Topic, r.Disconnect}
		}
		if p.WakeEvery == 0 && r.WakeEvery != 0 {
			p.WakeEvery, p.WakeLimit = r.WakeEvery, r.withGrace(r.WakeEvery)
		}
	}
	return p
}

func (r *Rule) matches(clientID, username string) bool {
	return (r.ClientID == "" || glob.Match(r.ClientID, clientID)) &&
		(r.Username == "" || username != "" && glob.Match(r.Username, username))
}

func (r *Rule) withGrace(every time.Duration) time.Duration {
	return every + cmp.Or(r.Grace, every/2)
}
