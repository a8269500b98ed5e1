package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/keepwatch/keepwatch/internal/subnet"
	"github.com/keepwatch/keepwatch/plugin/auth"
	"github.com/keepwatch/keepwatch/plugin/listener"
)

// Listeners are the sockets that take MQTT.
type Listeners []Listener

// validate also gives each listener a name.
func (all Listeners) validate() (string, error) {
	if len(all) == 0 {
		return "", errors.New("want at least one listener")
	}
	for i := range all {
		l, earlier := &all[i], all[:i]
		taken := func(other Listener) bool { return other.Name == l.Name }
		if l.Name == "" {
			l.Name = l.Type
			if slices.ContainsFunc(earlier, taken) {
				l.Name = fmt.Sprint(l.Type, "-", i+1)
			}
		}
		if slices.ContainsFunc(earlier, taken) {
			return fmt.Sprintf("[%d].name", i), errors.New("want a name that no other listener has")
		}
		sameSocket := func(other Listener) bool { return other.Address == l.Address && other.Path == l.Path }
		if slices.ContainsFunc(earlier, sameSocket) && !strings.HasSuffix(l.Address, ":0") {
			return fmt.Sprintf("[%d]", i), errors.New("want an address that no other listener has")
		}
	}
	return "", nil
}

// A Listener is one socket.
type Listener struct {
	Type    string   `key:"type" oneof:"tcp tls ws wss unix"`
	Address string   `key:"address"`
	Path    Path     `key:"path"`
	Name    string   `key:"name"`
	Origins []string `key:"origins"`
	TLS     TLS      `key:"tls" reload:"live"`

	ProxyProtocol []Subnet `key:"proxy_protocol" reload:"live"`
}

// A Subnet is a range of IP addresses, or a single one.
type Subnet netip.Prefix

// UnmarshalText reads a subnet such as 10.1.0.0/16, or an address.
func (s *Subnet) UnmarshalText(text []byte) error {
	p, err := subnet.Parse(string(text))
	*s = Subnet(p)
	return err
}

// Secure reports whether the listener speaks TLS.
func (l *Listener) Secure() bool { return l.Type == "tls" || l.Type == "wss" }

// Socket returns the listener's settings, but for TLS.
func (l *Listener) Socket() listener.Config {
	c := listener.Config{
		ID:        l.Name,
		Address:   cmp.Or(string(l.Path), l.Address),
		Unix:      l.Type == "unix",
		WebSocket: l.Type == "ws" || l.Type == "wss",
		Origins:   l.Origins,
	}
	for _, proxy := range l.ProxyProtocol {
		c.ProxyProtocol = append(c.ProxyProtocol, netip.Prefix(proxy))
	}
	return c
}

func (l *Listener) validate() (string, error) {
	l.Type = cmp.Or(l.Type, "tcp")
	switch unix := l.Type == "unix"; {
	case unix && (l.Path == "" || l.Address != ""):
		return "", errors.New("a unix listener wants a path, and no address")
	case unix && len(l.ProxyProtocol) > 0:
		return "proxy_protocol", errors.New("want type: tcp, tls, ws or wss with it")
	case !unix && l.Path != "":
		return "path", errors.New("want type: unix with it")
	case !unix && checkAddress(l.Address) != nil:
		return "address", checkAddress(l.Address)
	case l.Secure() && !l.TLS.given():
		return "tls", errors.New("want cert_file and key_file")
	case !l.Secure() && l.TLS.given():
		return "tls", errors.New("want type: tls or wss with it")
	case unix && len(l.Origins) == 0:
		return "path", l.Socket().Validate()
	}
	return "origins", l.Socket().Validate()
}

func checkAddress(address string) error {
	_, port, err := net.SplitHostPort(address)
	if _, errPort := strconv.ParseUint(port, 10, 16); err != nil || errPort != nil || strings.ContainsAny(address, " /") {
		return errors.New("want HOST:PORT, such as 127.0.0.1:1883 or 0.0.0.0:8883")
	}
	return nil
}

// exposure says how a stranger on another machine could get as far as CONNECT, and which
// key makes it so. Both are empty if none could.
func (l *Listener) exposure() (key, how string) {
	switch {
	case l.Type == "unix", l.TLS.requiresCertificate():
	case !isLoopback(l.Address):
		return "address", fmt.Sprintf("%q is not a loopback address", l.Address)
	case len(l.ProxyProtocol) > 0:
		return "proxy_protocol", "a proxy brings clients from other machines"
	}
	return "", ""
}

// isLoopback resolves nothing: any host name but localhost may come to mean any address.
func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}

// Auth says who may connect, and to which topics.
type Auth struct {
	PasswordFile     Path   `key:"password_file"`
	ACLFile          Path   `key:"acl_file"`
	AllowAnonymous   bool   `key:"allow_anonymous"`
	CertificateNames bool   `key:"certificate_names"`
	ClientIDPattern  string `key:"client_id_pattern"`
}

// authUnstated reports whether nothing says who may connect.
func (c *Config) authUnstated() bool {
	_, stated := c.origins["auth.allow_anonymous"]
	return !stated && c.Auth.PasswordFile == "" && !c.Auth.CertificateNames
}

// AuthRules reads the password and ACL files. It fails if they would leave a
// listener open to the network, unless that was asked for.
func (c *Config) AuthRules() (*auth.Rules, error) {
	a := auth.Config{
		PasswordFile:     string(c.Auth.PasswordFile),
		ACLFile:          string(c.Auth.ACLFile),
		AllowAnonymous:   c.Auth.AllowAnonymous,
		CertificateNames: c.Auth.CertificateNames,
		ClientIDPattern:  c.Auth.ClientIDPattern,
	}
	if a.CertificateNames && !slices.ContainsFunc(c.Listeners, func(l Listener) bool { return l.TLS.ClientCAFile != "" }) {
		return nil, c.Blame("auth.certificate_names", errors.New("want a listener with tls.client_ca_file"))
	}
	if c.authUnstated() {
		for i, l := range c.Listeners {
			if key, how := l.exposure(); key != "" {
				return nil, c.Blame(fmt.Sprintf("listeners[%d].%s", i, key), fmt.Errorf(
					"%s, and anyone could connect: set auth.password_file, "+
						"require client certificates, or set auth.allow_anonymous (KEEPWATCH_AUTH_ALLOW_ANONYMOUS=true)", how))
			}
		}
		a.AllowAnonymous = true
	}
	rules, err := auth.Load(a)
	return rules, c.Blame("auth", err)
}
