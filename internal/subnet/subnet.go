// Package subnet reads IP subnets as people write them, and matches addresses to them.
package subnet

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

var errSyntax = errors.New("want an IP address or a subnet, such as 10.0.0.5, 10.1.0.0/16 or fd00::/64")

// Parse reads a subnet, or an address that stands for itself alone.
func Parse(text string) (netip.Prefix, error) {
	p, err := netip.ParsePrefix(text)
	if !strings.ContainsAny(text, "/%") {
		var addr netip.Addr
		addr, err = netip.ParseAddr(text)
		p = netip.PrefixFrom(addr, addr.BitLen())
	}
	if err != nil {
		return netip.Prefix{}, errSyntax
	}
	return p, Check(p)
}

// Check reports why p is no subnet. 10.0.0.5/8 is none: it looks like one machine, and
// would match millions.
func Check(p netip.Prefix) error {
	switch {
	case !p.IsValid():
		return errSyntax
	case p != p.Masked():
		return fmt.Errorf("want %s/%d for the one address, or %s for its whole subnet", p.Addr(), p.Addr().BitLen(), p.Masked())
	}
	return nil
}

// Contains reports whether addr is in p. Either may write IPv4 as IPv6 does, as in
// ::ffff:10.0.0.5. The zone of addr does not count.
func Contains(p netip.Prefix, addr netip.Addr) bool {
	if p.Addr().Is4In6() {
		return addr.IsValid() && p.Contains(netip.AddrFrom16(addr.As16()))
	}
	return p.Contains(addr.Unmap().WithZone(""))
}
