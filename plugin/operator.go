package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage"
)

// An Actor is whoever asks for an action, as the audit will name them.
type Actor struct {
	Name       string // such as "user:ana"
	RemoteAddr string // where the request came from, if from outside
	Reason     string // why, if that is known; it is added to the action's detail
}

// program is the actor of the hook's own methods, such as [Hook.Kick].
var program = Actor{Name: "program"}

// An Operator acts on a hook in one actor's name. Each action that succeeds is
// recorded in the audit, by the broker that was asked.
type Operator struct {
	hook  *Hook
	actor Actor
}

// As returns an operator for a program that acts on someone's behalf.
func (h *Hook) As(actor Actor) Operator { return Operator{h, actor} }

// Kick is [Hook.Kick].
func (o Operator) Kick(clientID string) error {
	return o.recordOnClient(storage.ActionKick, clientID, "", o.hook.leases.Kick(clientID))
}

// KickAnywhere is [Hook.KickAnywhere].
func (o Operator) KickAnywhere(ctx context.Context, clientID string) error {
	h := o.hook
	here, _ := h.leases.Session(clientID)
	result := o.Kick(clientID)
	// Only a device that is known by its user name can be here and elsewhere too.
	if !h.opts.shared() || clientID == "" || result == nil && here.MQTTClientID == "" {
		return result
	}
	var asked []string
	for s, err := range h.opts.Store.Sessions(ctx, storage.SessionQuery{ClientID: clientID, OpenOnly: true}) {
		if err != nil {
			return err
		}
		if s.Node != h.Node() && !slices.Contains(asked, s.Node) { // the notice also ends any older session
			h.audit.Kick(s)
			asked, result = append(asked, s.Node), nil
			o.Record(storage.ActionKick, storage.TargetClient, clientID, "on broker "+s.Node)
		}
	}
	return result
}

// SetTimeout is [Hook.SetTimeout].
func (o Operator) SetTimeout(clientID string, timeout time.Duration) error {
	if timeout < 0 {
		return fmt.Errorf("the timeout for client %q is %v, want more than 0, or 0 for unlimited", clientID, timeout)
	}
	detail := timeout.String()
	if timeout == Unlimited {
		detail = "unlimited"
	}
	return o.recordOnClient(storage.ActionSetTimeout, clientID, detail, o.hook.leases.SetTimeout(clientID, timeout))
}

// Revoke takes a lock from whoever holds it. It needs [Options.Locks].
func (o Operator) Revoke(ctx context.Context, name string) (lock.Grant, error) {
	if o.hook.locks == nil {
		return lock.Grant{}, errors.New("this hook grants no locks: set plugin.Options.Locks")
	}
	return o.hook.locks.Revoke(context.WithValue(ctx, actorKey{}, o.actor), name, o.actor.Name)
}

// actorKey carries an [Actor] through the lock manager, which takes only a name.
type actorKey struct{}

// recordRevoke is called for every revocation, also one made through [Hook.Locks].
func (h *Hook) recordRevoke(ctx context.Context, g lock.Grant, by string) {
	actor, _ := ctx.Value(actorKey{}).(Actor)
	actor.Name = by
	h.As(actor).Record(storage.ActionRevoke, storage.TargetLock, g.Name, fmt.Sprintf("token %d of %s", g.Token, g.Owner))
}

// Record adds an action that the caller has carried out itself to the audit, if
// there is one.
func (o Operator) Record(kind storage.ActionKind, targetKind storage.TargetKind, target, detail string) {
	if o.hook.audit == nil {
		return
	}
	if kind == storage.ActionCloseIncident { // which resolves its alerts, whichever broker has them
		closed := storage.Notice{Kind: storage.NoticeClosure}
		o.hook.audit.Peers().Notify(closed)
		o.hook.notice(closed)
	}
	if detail != "" && o.actor.Reason != "" {
		detail += "; "
	}
	o.hook.audit.Acted(storage.Action{
		Actor: o.actor.Name, RemoteAddr: o.actor.RemoteAddr,
		Kind: kind, TargetKind: targetKind, Target: target, Detail: detail + o.actor.Reason,
	})
}

// recordOnClient records an action, unless it has failed with err.
func (o Operator) recordOnClient(kind storage.ActionKind, clientID, detail string, err error) error {
	if err == nil {
		o.Record(kind, storage.TargetClient, clientID, detail)
	}
	return aboutClient(clientID, err)
}
