package analysis

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/internal/peertext"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// This file finds and tells what the broker and its operators did to a client.

const (
	// maxTallies bounds the rows that are added up. A steady fault makes one an hour.
	maxTallies = 2000

	// toldTopics is how many denied topics get a sentence.
	toldTopics = 3

	// kickDelay is how far from a session's end the kick that caused it is recorded.
	// One that is asked of another broker comes first.
	kickDelay = 5 * time.Second
)

// addBrokersPart adds what was done to the client from its latest session on, and
// before until unless that is zero.
func (a Audit) addBrokersPart(ctx context.Context, w *Why, until time.Time) (err error) {
	id, s := w.Device.ClientID, w.session()
	if s.ID == 0 && w.Then == nil && !w.OnlyRefused() && w.Device.State != storage.NeverSeen { // pruned
		s = storage.Session{ConnectedAt: w.Device.Since, LastSeenAt: w.Device.LastSeenAt}
	}
	w.Refusals, err = a.refusalsSince(ctx, id, s, until)
	if err != nil {
		return err
	}
	since := time.UnixMilli(min(s.ConnectedAt.UnixMilli(), s.LastSeenAt.Add(-day).UnixMilli()))
	denials, err := stmt.Collect(a.store.Denials(ctx, storage.DenialQuery{ClientID: id, Since: since, Until: until, Page: storage.Page{Limit: maxTallies}}))
	if err != nil {
		return err
	}
	w.Denials = addUp(denials, func(d *storage.Denial) (*storage.Tally, string) { return &d.Tally, d.Topic })

	action := func(kind storage.ActionKind, since, until time.Time) (*storage.Action, error) {
		return first(a.store.Actions(ctx, storage.ActionQuery{ClientID: id, Kind: kind, Since: since, Until: until, Page: storage.Page{Limit: 1}}))
	}
	switch s.EndReason {
	case storage.EndProtocolError:
		w.ProtocolError, err = a.store.ProtocolError(ctx, s.ID)
	case storage.EndKicked:
		since := time.UnixMilli(max(s.ConnectedAt.UnixMilli(), s.EndedAt.Add(-kickDelay).UnixMilli()))
		w.Kick, err = action(storage.ActionKick, since, s.EndedAt.Add(kickDelay))
	}
	if err != nil {
		return err
	}
	w.Forget, err = action(storage.ActionForget, s.ConnectedAt, until)
	return err
}

// refusalsSince adds up those of a client from the start of its session s. A failed
// TLS handshake names no client, so after the end of s those of its address count too.
func (a Audit) refusalsSince(ctx context.Context, clientID string, s storage.Session, until time.Time) ([]storage.Refusal, error) {
	q := storage.RefusalQuery{ClientID: clientID, Since: s.ConnectedAt, Until: until, Page: storage.Page{Limit: maxTallies}}
	found, err := stmt.Collect(a.store.Refusals(ctx, q))
	host, hasIP := peertext.IP(s.RemoteAddr)
	away := !s.EndedAt.IsZero() && (until.IsZero() || s.EndedAt.Before(until))
	if err == nil && len(found) == 0 && away && hasIP {
		q.ClientID, q.Host, q.Since = "", host, s.EndedAt
		found, err = stmt.Collect(a.store.Refusals(ctx, q))
		found = slices.DeleteFunc(found, func(r storage.Refusal) bool { return r.ClientID != "" || r.Mixed })
	}
	return addUp(found, func(r *storage.Refusal) (*storage.Tally, string) { return &r.Tally, string(r.Reason) }), err
}

// addUp makes one row of those with the same key, which has the details of the
// latest. The latest come first.
func addUp[T any](rows []T, parts func(*T) (tally *storage.Tally, key string)) (sums []T) {
	slices.SortStableFunc(rows, func(a, b T) int {
		x, _ := parts(&a)
		y, _ := parts(&b)
		return y.LastAt.Compare(x.LastAt)
	})
	index := map[string]int{}
	for _, row := range rows {
		tally, key := parts(&row)
		i, seen := index[key]
		if !seen {
			index[key], sums = len(sums), append(sums, row)
			continue
		}
		sum, _ := parts(&sums[i])
		sum.Count += tally.Count
		sum.Mixed = sum.Mixed || tally.Mixed
		if tally.FirstAt.Before(sum.FirstAt) {
			sum.FirstAt = tally.FirstAt
		}
	}
	return sums
}

func (t *explainer) refusals() {
	for _, r := range t.Refusals {
		who := "It was refused"
		if r.ClientID == "" {
			who = "A client at its address, which gave no id, was refused"
		} else if t.Then == nil && t.Device.State.Connected() {
			who = "Another connection with its id was refused"
		}
		from := wording.Quote(peertext.Host(r.RemoteAddr))
		if r.Username != "" {
			from += " as user " + wording.Quote(r.Username)
		}
		cause := string(r.Reason)
		if r.Detail != "" {
			cause += " (" + phrase(r.Detail) + ")"
		}
		t.say("%s %s, from %s: %s.", who, t.times(r.Tally), from, cause)
	}
}

func (t *explainer) denials() {
	for _, d := range limited(t.Denials, toldTopics) {
		topic := wording.Quote(d.Topic)
		if d.Mixed {
			topic = "topics such as " + topic
		}
		t.say("The ACL denied its publish to %s %s.", topic, t.times(d.Tally))
	}
	if more := len(t.Denials) - toldTopics; more > 0 {
		t.say("It was also denied %s.", wording.Count(more, "other topic"))
	}
}

func (t *explainer) times(n storage.Tally) string {
	if n.Count == 1 {
		return "once, at " + t.clock(n.LastAt)
	}
	return wording.Count(n.Count, "time") + " between " + t.clock(n.FirstAt) + " and " + t.clock(n.LastAt)
}

func (t *explainer) forgotten() {
	if t.Forget != nil {
		t.say("It was forgotten at %s, by %s.", t.clock(t.Forget.At), actorOf(*t.Forget))
	}
}

func actorOf(a storage.Action) string {
	if a.RemoteAddr == "" {
		return wording.Quote(a.Actor)
	}
	return wording.Quote(a.Actor) + " from " + wording.Quote(peertext.Host(a.RemoteAddr))
}

// phrase is for the broker's own words, which may hold a client's. They are quoted
// only if something in them cannot be printed.
func phrase(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r == '\uFFFD' || !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
