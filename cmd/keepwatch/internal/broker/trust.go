package broker

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/auth"
	"github.com/keepwatch/keepwatch/storage"
)

// trust holds the listeners' TLS settings, and holds clients to the newest.
// It is a hook because a reload can come between a handshake and its CONNECT.
type trust struct {
	mqtt.HookBase
	server  *mqtt.Server
	kick    func(auth.Revocation) error
	configs atomic.Pointer[map[string]*tls.Config] // by listener name
}

func (t *trust) serverConfig(listener string) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return (*t.configs.Load())[listener], nil
	}}
}

// reload returns the connected clients that configs would not have let in.
func (t *trust) reload(configs map[string]*tls.Config) (revoked []auth.Revocation) {
	t.configs.Store(&configs)
	for id, cl := range t.server.Clients.GetAll() {
		if err := t.check(cl); err != nil && !cl.Closed() {
			revoked = append(revoked, auth.Revocation{ClientID: id, Reason: err})
		}
	}
	return revoked
}

func (*trust) ID() string { return "trust" }

func (*trust) Provides(call byte) bool {
	return call == mqtt.OnConnect || call == mqtt.OnSessionEstablished
}

func (t *trust) OnConnect(cl *mqtt.Client, _ packets.Packet) error {
	if err := t.check(cl); err != nil {
		return plugin.RefusalError{Reason: storage.RefusedCertificate, Detail: err.Error()}
	}
	return nil
}

// OnSessionEstablished catches a client that reload did not yet find in the server.
func (t *trust) OnSessionEstablished(cl *mqtt.Client, _ packets.Packet) {
	if err := t.check(cl); err != nil {
		_ = t.kick(auth.Revocation{ClientID: cl.ID, Reason: err}) // fails if it has left
	}
}

func (t *trust) check(cl *mqtt.Client) error {
	config, conn := (*t.configs.Load())[cl.Net.Listener], auth.TLSConn(cl.Net.Conn)
	if config == nil || conn == nil {
		return nil
	}
	chains := conn.ConnectionState().VerifiedChains
	switch {
	case len(chains) == 0 && config.ClientAuth == tls.RequireAndVerifyClientCert:
		return errors.New("a client certificate is now required")
	case len(chains) == 0:
		return nil
	case config.ClientCAs == nil:
		return errors.New("client certificates are no longer accepted")
	}
	// Mostly the same root is still trusted, which takes no signature to show.
	// Failing that, the root may have been issued anew.
	chain := chains[0]
	opts := x509.VerifyOptions{Roots: config.ClientCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	if _, err := chain[len(chain)-1].Verify(opts); err == nil {
		return nil
	}
	opts.Intermediates = x509.NewCertPool()
	for _, cert := range chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	if _, err := chain[0].Verify(opts); err != nil {
		return fmt.Errorf("its certificate is no longer trusted: %w", err)
	}
	return nil
}
