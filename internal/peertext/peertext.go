// Package peertext makes what a stranger has sent fit to be kept.
package peertext

import (
	"net"
	"net/netip"
	"strings"
	"unicode/utf8"
)

// MaxBytes is the length of the longest text that [Clip] returns.
const MaxBytes = 256

const ellipsis = "…"

// Clip returns s as valid UTF-8 without NUL, as PostgreSQL needs it, and cut to
// [MaxBytes] with an ellipsis. Clipping twice changes nothing more.
func Clip(s string) string {
	long := len(s) > MaxBytes
	s = strings.ReplaceAll(strings.ToValidUTF8(s[:min(len(s), MaxBytes)], "\x00"), "\x00", "\ufffd")
	if !long && len(s) <= MaxBytes {
		return s
	}
	end := min(len(s), MaxBytes-len(ellipsis))
	for end < len(s) && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + ellipsis
}

// Host returns an address without its port, if it has one.
func Host(addr string) string {
	if host, _, err := net.SplitHostPort(addr); err == nil {
		return host
	}
	return addr
}

// IP returns the IP address in addr, which may have a port, as a socket would spell it.
func IP(addr string) (ip string, ok bool) {
	parsed, err := netip.ParseAddr(strings.Trim(Host(addr), "[]"))
	if err != nil {
		return "", false
	}
	return parsed.Unmap().String(), true
}
