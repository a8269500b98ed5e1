package auth

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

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
	hashing chan struct{} // holds a token for each password being checked
	addTail func() error

	mu sync.Mutex
	// The keys are weak because mochi tells no hook when it lets go of a client
	// that failed between authentication and CONNACK.
	logins map[weak.Pointer[mqtt.Client]]*login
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
	h.logins = make(map[weak.Pointer[mqtt.Client]]*login)
	h.addTail = sync.OnceValue(func() error { return h.server.AddHook(&tail{hook: h}, nil) })
	return nil
}

// Provides reports which of mochi's calls the hook wants. mochi asks before
// each call, so without an ACL the hook sees no packets.
func (h *Hook) Provides(call byte) bool {
	const always uint64 = 1<<mqtt.OnConnect | 1<<mqtt.OnConnectAuthenticate | 1<<mqtt.OnSessionEstablished |
		1<<mqtt.OnACLCheck | 1<<mqtt.OnSubscribed | 1<<mqtt.OnWill | 1<<mqtt.OnWillSent | 1<<mqtt.OnDisconnect
	if call == mqtt.OnPacketRead {
		r := h.rules.Load()
		return r != nil && r.acl != nil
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
	h.mu.Lock()
	h.rules.Store(rules)
	logins := maps.Clone(h.logins)
	h.mu.Unlock()

	for ref, l := range logins {
		if cl := ref.Value(); cl != nil {
			h.withdrawWill(cl, l)
		}
	}
	refused := make(map[*mqtt.Client]error)
	for ref, l := range logins {
		// OnSessionEstablished checks those that have not got that far.
		if cl := ref.Value(); cl != nil && l.established.Load() && !cl.Closed() {
			if err := h.recheck(rules, cl, l); err != nil {
				refused[cl] = err
			}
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

func (h *Hook) remember(cl *mqtt.Client, l *login) {
	ref := weak.Make(cl)
	runtime.AddCleanup(cl, forgetting.run, forgetting{weak.Make(h), ref})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.logins[ref] = l
}

// A forgetting must not keep the hook alive, or the hook's server would keep
// the client alive, and neither would ever be freed.
type forgetting struct {
	hook   weak.Pointer[Hook]
	client weak.Pointer[mqtt.Client]
}

func (f forgetting) run() {
	if h := f.hook.Value(); h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.logins, f.client)
	}
}

// loginOf returns nil for a client that the hook has not admitted, such as one
// restored from storage.
func (h *Hook) loginOf(cl *mqtt.Client) *login {
	ref := weak.Make(cl)
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.logins[ref]
}
