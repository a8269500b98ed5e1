package auth

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync/atomic"
	"syscall"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin/internal/link"
	"github.com/keepwatch/keepwatch/plugin/internal/socket"
	"github.com/keepwatch/keepwatch/storage"
)

var (
	errAnonymous   = refusal(storage.RefusedPassword, "anonymous clients are not allowed")
	errPassword    = refusal(storage.RefusedPassword, "unknown user or wrong password")
	errUserGone    = refusal(storage.RefusedPassword, "the user is not in the password file")
	errNewPassword = refusal(storage.RefusedPassword, "the password has changed")
	errCertificate = refusal(storage.RefusedCertificate, "certificate names are not accepted")
	errClientID    = refusal(storage.RefusedClientID, "the client id does not belong to this user")
	errWillTopic   = refusal(storage.RefusedProtocol, "the will's topic is empty or holds a wildcard")
)

func refusal(reason storage.RefusalReason, detail string) error {
	return link.RefusalError{Reason: reason, Detail: detail}
}

// A login is how one connection proved who it is.
type login struct {
	user      string // "" if anonymous
	certified bool   // the name is from a certificate
	key       key    // of the password given with a name

	verifier atomic.Pointer[verifier] // that the password last matched
}

// anonymous is the login of every client without a user name.
var anonymous = new(login)

// loginOf returns nil for a user that the hook has not admitted, such as one
// restored from storage, or who has left.
func (h *Hook) loginOf(cl *mqtt.Client) *login {
	if len(cl.Properties.Username) == 0 {
		return anonymous
	}
	return h.logins.get(cl)
}

// OnConnect admits or refuses a client. OnConnectAuthenticate would be too
// late: it cannot choose the reason code, and the keepalive already runs.
func (h *Hook) OnConnect(cl *mqtt.Client, pk packets.Packet) error {
	if err := h.stock.addTail(); err != nil {
		return err
	}
	l, err := h.admit(h.rules.Load(), cl, &pk.Connect)
	if err != nil {
		_ = h.server.SendConnack(cl, refusalCode(cl, err), false, link.Explain(err).Properties())
		err = fmt.Errorf("refused client %q from %s: %w", cl.ID, cl.Net.Remote, err)
		h.Log.Warn("a login failed", "error", err)
		return err
	}
	cl.Properties.Username = []byte(l.user)
	if l != anonymous {
		h.logins.put(cl, l)
	}
	return nil
}

// OnConnectAuthenticate confirms what OnConnect decided.
func (h *Hook) OnConnectAuthenticate(cl *mqtt.Client, _ packets.Packet) bool {
	return h.loginOf(cl) != nil
}

// OnSessionEstablish keeps a client from another user's MQTT session, and from
// the queued messages that it may not read.
func (h *Hook) OnSessionEstablish(cl *mqtt.Client, _ packets.Packet) {
	conn, r := link.Of(cl), h.rules.Load()
	switch {
	case conn == nil:
		h.stock.seen.Store(true) // the tail does it
	case r.acl != nil || r.ids != nil:
		conn.Restrict(func(topic string) bool { return h.rules.Load().mayRead(cl, topic) })
	}
}

// OnSessionEstablished catches a client that a reload overtook as it connected.
func (h *Hook) OnSessionEstablished(cl *mqtt.Client, _ packets.Packet) {
	if l := h.loginOf(cl); l != nil {
		if h.recheck(h.rules.Load(), cl, l) != nil {
			_ = h.server.DisconnectClient(cl, packets.ErrNotAuthorized)
		}
	}
}

// OnDisconnect forgets the client's login.
func (h *Hook) OnDisconnect(cl *mqtt.Client, _ error, _ bool) {
	if len(cl.Properties.Username) > 0 {
		h.logins.delete(cl)
	}
}

func (h *Hook) admit(r *Rules, cl *mqtt.Client, hello *packets.ConnectParams) (*login, error) {
	l, err := h.identify(r, cl, hello)
	if err != nil {
		return nil, err
	}
	if err := h.recheck(r, cl, l); err != nil {
		return nil, err
	}
	// An id that the server assigned to a user fits no pattern, but is theirs. If
	// the server does not list them, OnSessionEstablish guards their session.
	if r.ids != nil && l == anonymous {
		holder, ok := h.server.Clients.Get(cl.ID)
		if ok && len(holder.Properties.Username) > 0 {
			return nil, errClientID
		}
	}
	if hello.WillFlag && (hello.WillTopic == "" || hasWildcard(hello.WillTopic)) {
		return nil, errWillTopic
	}
	return l, nil
}

// identify finds out who a client is, by its certificate or its password.
func (h *Hook) identify(r *Rules, cl *mqtt.Client, hello *packets.ConnectParams) (*login, error) {
	if r.certificateNames {
		if name := certificateName(cl.Net.Conn); name != "" {
			return &login{user: name, certified: true}, nil
		}
	}
	// Where only certificates prove names, a bare name counts for nothing.
	if len(hello.Username) == 0 || r.passwords == nil && !r.trustsNames() {
		return anonymous, nil
	}
	l := &login{user: string(hello.Username), key: newKey(hello.Password)}
	if r.passwords == nil {
		return l, nil
	}
	h.inTurn(func() {
		if !cl.Closed() && !isClosed(cl.Net.Conn) { // or a shutdown would wait for the whole queue
			l.verifier.Store(r.passwords.check(l.user, hello.Password, l.key))
		}
	})
	if l.verifier.Load() == nil {
		return nil, errPassword
	}
	return l, nil
}

// recheck returns why r does not admit a login, or nil.
func (h *Hook) recheck(r *Rules, cl *mqtt.Client, l *login) error {
	switch {
	case l.certified:
		if !r.certificateNames {
			return errCertificate
		}
	case l.user == "":
		if !r.allowAnonymous {
			return errAnonymous
		}
	case r.trustsNames():
	case r.passwords == nil || r.passwords.byUser[l.user] == nil:
		return errUserGone
	case !h.stillMatches(l, r.passwords.byUser[l.user]):
		return errNewPassword
	}
	if cl.Properties.Props.AssignedClientID == "" && !r.mayUseID(l.user, cl.ID) {
		return errClientID
	}
	return nil
}

// stillMatches reports whether the password of a login is known to match v. A
// key cannot be checked against a $6$ hash.
func (h *Hook) stillMatches(l *login, v *verifier) bool {
	old := l.verifier.Load()
	matches := old != nil && *old == *v
	if !matches && v.iterations > 0 {
		h.inTurn(func() { matches = v.is(l.key.derive(v.salt, v.iterations)) })
	}
	if matches {
		l.verifier.Store(v)
	}
	return matches
}

// inTurn runs a password check when a processor can be spared.
func (h *Hook) inTurn(check func()) {
	h.hashing <- struct{}{}
	defer func() { <-h.hashing }()
	runtime.Gosched() // a woken waiter runs next, ahead of readers that have work
	check()
}

// refusalCode returns Mosquitto's CONNACK code for a refusal.
func refusalCode(cl *mqtt.Client, err error) packets.Code {
	switch {
	case errors.Is(err, errClientID):
		return packets.ErrClientIdentifierNotValid
	case cl.Properties.ProtocolVersion < 5:
		return packets.ErrBadUsernameOrPassword // which mochi sends as 5, not authorized
	case errors.Is(err, errWillTopic):
		return packets.ErrTopicNameInvalid
	}
	return packets.ErrNotAuthorized
}

// layer returns the outermost layer of a connection that is a T.
func layer[T any](conn net.Conn) (found T, ok bool) {
	for ; conn != nil && !ok; conn = socket.Unwrap(conn) {
		found, ok = conn.(T)
	}
	return found, ok
}

// TLSConn returns the TLS connection under a client's, such as a WebSocket, or nil
// if there is none.
func TLSConn(conn net.Conn) *tls.Conn {
	secure, _ := layer[*tls.Conn](conn)
	return secure
}

// certificateName returns the common name of a verified peer, or "".
func certificateName(conn net.Conn) string {
	if secure := TLSConn(conn); secure != nil {
		if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
			return chains[0][0].Subject.CommonName
		}
	}
	return ""
}

// isClosed reports whether this process has closed the connection's socket.
func isClosed(conn net.Conn) bool {
	sock, ok := layer[syscall.Conn](conn)
	if !ok {
		return false
	}
	raw, err := sock.SyscallConn()
	return err == nil && raw.Control(func(uintptr) {}) != nil
}
