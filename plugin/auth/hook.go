package auth

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	mqtt "github.com/mochi-mqtt/server/v2"
)

// Options configure a [Hook]. Both fields are required.
type Options struct {
	Server *mqtt.Server // the one that the hook is added to
	Rules  *Rules       // from [Load]
}

// Hook enforces [Rules]. Add it to a server after plugin.Hook, and before any storage
// hook, which must see the subscriptions it grants. Add no other hook that
// grants topics: mochi allows what any one hook allows. Once it is added, its
// methods are safe for concurrent use.
type Hook struct {
	mqtt.HookBase

	server  *mqtt.Server
	rules   atomic.Pointer[Rules]
	hashing chan struct{}      // holds a token for each password being checked
	logins  clientTable[login] // of the clients that have a user name
	stock   stock
}

// ID names the hook in mochi's log.
func (h *Hook) ID() string { return "keepwatch-auth" }

// Init starts the hook. mochi calls it from AddHook, with an *[Options].
func (h *Hook) Init(config any) error {
	opts, ok := config.(*Options)
	switch {
	case config != nil && !ok:
		return fmt.Errorf("%w: got %T, want *auth.Options", mqtt.ErrInvalidConfigType, config)
	case opts == nil || opts.Server == nil || opts.Rules == nil:
		return errors.New("auth.Options needs both Server, which the hook is added to, and Rules, from auth.Load")
	case h.server != nil:
		return errors.New("this hook has already been added to a server: make a new one")
	}
	h.server = opts.Server
	h.rules.Store(opts.Rules)
	h.hashing = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)) // the other half serves packets
	h.stock.addTail = sync.OnceValue(func() error { return h.server.AddHook(&tail{hook: h}, nil) })
	return nil
}

// Provides reports which of mochi's calls the hook wants. mochi asks before
// each call, so the hook sees packets only while it has a use for them.
func (h *Hook) Provides(call byte) bool {
	const always uint64 = 1<<mqtt.OnConnect | 1<<mqtt.OnConnectAuthenticate | 1<<mqtt.OnSessionEstablish |
		1<<mqtt.OnSessionEstablished | 1<<mqtt.OnACLCheck | 1<<mqtt.OnSubscribed | 1<<mqtt.OnWill | 1<<mqtt.OnDisconnect
	if call == mqtt.OnPacketRead {
		return h.stock.seen.Load() && h.rules.Load().acl != nil
	}
	return always>>call&1 != 0
}

// A Revocation names a connected client that the rules no longer admit.
type Revocation struct {
	ClientID string
	Reason   error // fit for a log
}

// Reload puts rules from [Load] in force at once, for connected clients and
// waiting wills too. It returns the clients that are no longer admitted, for
// the caller to end, as with plugin.Hook.Kick. It takes one password check for
// each client whose hash has changed.
func (h *Hook) Reload(rules *Rules) []Revocation {
	h.rules.Store(rules)
	h.withdrawWills()
	refused := make(map[*mqtt.Client]error)
	// OnSessionEstablished checks those that the server has yet to list.
	for _, cl := range h.server.Clients.GetAll() {
		l := h.loginOf(cl)
		if l == nil || cl.Net.Conn == nil || cl.Closed() {
			continue
		}
		if err := h.recheck(rules, cl, l); err != nil {
			refused[cl] = err
		}
	}
	var revoked []Revocation
	for cl, err := range refused {
		if !cl.Closed() { // or its id may be someone else's by now
			revoked = append(revoked, Revocation{cl.ID, err})
		}
	}
	return revoked
}
