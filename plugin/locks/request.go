package locks

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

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
	r := &request{name: path[:max(cut, 0)], action: path[cut+1:], replyTo: replyTopic, correlation: pk.Properties.CorrelationData}
	if to := pk.Properties.ResponseTopic; to != "" && !strings.ContainsAny(to, "+#") {
		r.replyTo = to
	}

	switch {
	case r.action != acquire && r.action != renew && r.action != release:
		r.err = fmt.Errorf("%w: the topic must be %s<name>/acquire, /renew or /release", lock.ErrInvalid, prefix)
	case len(pk.Payload) > maxBody:
		r.err = fmt.Errorf("%w: the body is over %d bytes", lock.ErrInvalid, maxBody)
	default:
		r.err = r.decode(pk.Payload)
	}
	return r
}

func (r *request) decode(payload []byte) error {
	body := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(payload, []byte("\ufeff"))))
	body.DisallowUnknownFields()
	if err := body.Decode(&r.body); err != nil {
		return fmt.Errorf("%w: the body is not the JSON object of a request: %w", lock.ErrInvalid, err)
	}
	_, err := body.Token()
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: the body goes on after its JSON object", lock.ErrInvalid)
	}
	return nil
}

// serve answers a request. It calls inLine once the manager has it, or will not
// get it.
func (h *Hook) serve(c *caller, session storage.Session, r *request, inLine func()) {
	identity := lockwire.Anonymous
	if session.Username != "" {
		identity = "user:" + session.Username
	}
	r.body.Owner = cmp.Or(r.body.Owner, session.ClientID)
	claim := lockwire.Claim{Owner: r.body.Owner, Token: r.body.Token}.Grant(r.name, identity)
	wanted := r.body.Request(r.name, identity)
	ctx := lock.WhenInLine(c.session, inLine)
	answer := func(g lock.Grant, err error) { inLine(); c.reply(r, g, err) }

	switch {
	case r.err != nil:
		answer(lock.Grant{}, r.err)
	case r.action == renew:
		answer(h.opts.Manager.Renew(ctx, claim))
	case r.action == release:
		err := h.opts.Manager.Release(context.WithoutCancel(ctx), claim) // even if the client leaves right after
		if err == nil {
			h.untie(c, claim.Token)
		}
		answer(lock.Grant{}, err)
	case !r.body.Tie:
		answer(h.opts.Manager.Acquire(ctx, wanted))
	case session.Timeout == 0:
		answer(lock.Grant{}, fmt.Errorf("%w: a lock cannot be tied to a connection that has no keepalive", lock.ErrInvalid))
	default:
		wanted.TTL = cmp.Or(wanted.TTL, min(max(session.Timeout, lock.MinTTL), lock.MaxTTL))
		// Only this device can repeat the request, and it needs no id to do so.
		wanted.ID = fmt.Sprintf("tie:%x", sha256.Sum256([]byte(session.ClientID+"\x00"+wanted.ID)))
		h.acquireTied(ctx, c, wanted, answer)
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
