package locks

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/lockwire"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	acquire = "acquire"
	renew   = "renew"
	release = "release"
	lost    = "lost" // news, not a request
)

// A request is one PUBLISH, taken apart.
type request struct {
	name, action string
	body         struct {
		lockwire.Acquire
		Token int64 `json:"token"`
		// Tie makes the connection's keepalive the lock's heartbeat.
		Tie bool `json:"tie"`
	}
	err error // why it is refused

	replyTo     string
	correlation []byte
}

func parse(path string, pk *packets.Packet) *request {
	cut := strings.LastIndexByte(path, '/')
	r := &request{name: path[:max(cut, 0)], action: path[cut+1:], replyTo: ReplyTopic, correlation: pk.Properties.CorrelationData}
	if to := pk.Properties.ResponseTopic; to != "" && !strings.ContainsAny(to, "+#") {
		r.replyTo = to
	}

	body := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(pk.Payload, []byte("\ufeff"))))
	body.DisallowUnknownFields()
	switch {
	case r.action != acquire && r.action != renew && r.action != release:
		r.err = fmt.Errorf("%w: the topic must be %s<name>/acquire, /renew or /release", lock.ErrInvalid, Prefix)
	case len(pk.Payload) > maxBody:
		r.err = fmt.Errorf("%w: the body is over %d bytes", lock.ErrInvalid, maxBody)
	default:
		if err := body.Decode(&r.body); err != nil {
			r.err = fmt.Errorf("%w: the body is not the JSON object of a request: %w", lock.ErrInvalid, err)
		} else if body.More() {
			r.err = fmt.Errorf("%w: the body goes on after its JSON object", lock.ErrInvalid)
		}
	}
	return r
}

func (h *Hook) serve(c *caller, session storage.Session, r *request) {
	identity := lockwire.Anonymous
	if session.Username != "" {
		identity = "user:" + session.Username
	}
	r.body.Owner = cmp.Or(r.body.Owner, session.ClientID)
	claim := lockwire.Claim{Owner: r.body.Owner, Token: r.body.Token}.Grant(r.name, identity)
	// A heartbeat or a release counts even if the client leaves right after it.
	regardless := context.WithoutCancel(c.session)

	var g lock.Grant
	err := r.err
	switch {
	case err != nil:
	case r.action == renew:
		g, err = h.opts.Manager.Renew(regardless, claim)
	case r.action == release:
		if err = h.opts.Manager.Release(regardless, claim); err == nil {
			h.untie(c, claim.Token)
		}
	case !r.body.Tie:
		g, err = h.opts.Manager.Acquire(c.session, r.body.Request(r.name, identity))
	case session.Timeout == 0:
		err = fmt.Errorf("%w: a lock cannot be tied to a connection that has no keepalive", lock.ErrInvalid)
	default:
		wanted := r.body.Request(r.name, identity)
		wanted.TTL = cmp.Or(wanted.TTL, min(max(session.Timeout, lock.MinTTL), lock.MaxTTL))
		if g, err = h.opts.Manager.Acquire(c.session, wanted); err == nil && h.tie(c, g.Token) {
			// The heartbeats must not wait for a client that is slow to read.
			h.working.Go(func() { c.reply(r, g, nil) })
			h.keep(c, g)
			return
		}
	}
	c.reply(r, g, err)
}

// tie reports whether the grant is not tied to the caller yet, and ties it.
func (h *Hook) tie(c *caller, token int64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.tied[token] != nil {
		return false
	}
	c.tied[token] = make(chan struct{})
	return true
}

// untie ends the heartbeats of a grant, if it has any.
func (h *Hook) untie(c *caller, token int64) (was bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if was = c.tied[token] != nil; was {
		close(c.tied[token])
		delete(c.tied, token)
	}
	return was
}

// keep sends a tied lock's heartbeats for as long as its session lasts.
func (h *Hook) keep(c *caller, g lock.Grant) {
	h.mu.Lock()
	untied := c.tied[g.Token]
	h.mu.Unlock()
	beat := time.NewTicker(g.TTL / 3)
	defer beat.Stop()
	for untied != nil {
		select {
		case <-untied:
			return
		case <-c.session.Done():
			if errors.Is(context.Cause(c.session), errLeft) {
				_ = h.opts.Manager.ReleaseFor(context.Background(), g, lock.SessionEnded) // or else it expires
			}
			return
		case <-beat.C:
			if _, err := h.opts.Manager.Renew(c.session, g); errors.Is(err, lock.ErrLost) && h.untie(c, g.Token) {
				c.reply(&request{name: g.Name, action: lost, replyTo: ReplyTopic}, lock.Grant{}, err)
			}
		}
	}
}

// reply writes an answer at QoS 0. One that is lost with its connection can be
// had again by repeating the request with its id.
func (c *caller) reply(r *request, g lock.Grant, err error) {
	answer := struct {
		*lockwire.Grant
		Name      string            `json:"name"`
		Action    string            `json:"action"`
		OK        bool              `json:"ok"`
		RequestID string            `json:"request_id,omitempty"`
		Error     *lockwire.Refusal `json:"error,omitempty"`
	}{Name: r.name, Action: r.action, OK: err == nil, RequestID: r.body.RequestID}
	if err != nil {
		answer.Error = lockwire.Refuse(err)
	} else if g.Token != 0 {
		answer.Grant = lockwire.Of(g)
	}
	payload, _ := json.Marshal(answer) // strings, numbers and dates cannot fail
	_ = c.client.WritePacket(packets.Packet{
		FixedHeader: packets.FixedHeader{Type: packets.Publish},
		TopicName:   r.replyTo,
		Payload:     payload,
		Properties:  packets.Properties{CorrelationData: r.correlation},
	})
}
