package transport

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

const anyOrigin = "*"

// An origin is in lower case, and has no port if that is its scheme's default.
type origin struct{ scheme, host string }

var defaultPorts = map[string]string{"http": ":80", "https": ":443"}

func parseOrigin(s string) (origin, bool) {
	u, err := url.Parse(strings.ToLower(s))
	if err != nil || u.Scheme == "" || u.Host == "" || strings.Contains(u.Host, "*") ||
		!strings.EqualFold(strings.TrimSuffix(s, "/"), u.Scheme+"://"+u.Host) {
		return origin{}, false
	}
	return origin{u.Scheme, strings.TrimSuffix(u.Host, defaultPorts[u.Scheme])}, true
}

// CheckOrigin returns why s cannot be in [Config.Origins], or nil.
func CheckOrigin(s string) error {
	if _, ok := parseOrigin(s); !ok && s != anyOrigin {
		return fmt.Errorf(`origin %q: want a scheme and a host, as in "https://app.example.com", or "*"`, s)
	}
	return nil
}

// allows reports whether a request that arrived at local may be upgraded.
func (c *Config) allows(r *http.Request, local net.Addr) bool {
	header := r.Header.Get("Origin")
	if header == "" {
		return true // not a browser
	}
	from, ok := parseOrigin(header)
	for _, listed := range c.Origins {
		if o, _ := parseOrigin(listed); listed == anyOrigin || ok && o == from {
			return true
		}
	}
	// Libraries such as Paho give the broker itself as their origin. So does a
	// page whose name has been pointed at the browser's own machine, but that
	// cannot pass TLS, and its name is neither an address nor localhost.
	if self, _ := parseOrigin(from.scheme + "://" + r.Host); !ok || from != self {
		return false
	}
	if tcp, ok := local.(*net.TCPAddr); !ok || !tcp.IP.IsLoopback() || c.TLS != nil {
		return true
	}
	name := (&url.URL{Host: from.host}).Hostname()
	_, err := netip.ParseAddr(name)
	return err == nil || name == "localhost"
}
