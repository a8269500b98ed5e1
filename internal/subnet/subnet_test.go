package subnet

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestContains(t *testing.T) {
	for _, c := range []struct{ subnet, inside, outside string }{
		{"10.0.0.5", "10.0.0.5", "10.0.0.6"},
		{"10.1.0.0/16", "::ffff:10.1.2.3", "10.2.0.0"},
		{"::ffff:10.1.0.0/112", "10.1.2.3", "10.2.0.0"},
		{"::ffff:10.0.0.5", "10.0.0.5", "::10.0.0.5"},
		{"fe80::/64", "fe80::1%eth0", "fe81::1"},
		{"::1", "::1", "127.0.0.1"},
		{"0.0.0.0/0", "203.0.113.1", "2001:db8::1"},
		{"::/0", "2001:db8::1", "::ffff:203.0.113.1"},
	} {
		p, err := Parse(c.subnet)
		require.NoError(t, err, c)
		assert.True(t, Contains(p, netip.MustParseAddr(c.inside)), c)
		assert.False(t, Contains(p, netip.MustParseAddr(c.outside)), c)
		assert.False(t, Contains(p, netip.Addr{}), c)
	}
}

func TestParseRefuses(t *testing.T) {
	for _, text := range []string{"", "proxy.example.com", "10.0.0.5:1883", "10.0.0.0/33", "10.0.*", "fe80::1%eth0", "true"} {
		_, err := Parse(text)
		assert.ErrorIs(t, err, errSyntax, text)
	}
	_, err := Parse("10.0.0.5/8")
	assert.EqualError(t, err, "want 10.0.0.5/32 for the one address, or 10.0.0.0/8 for its whole subnet")
}
