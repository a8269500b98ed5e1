package peertext

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzClip(f *testing.F) {
	for _, unit := range []string{"a", "é", "датчик", "\x00", "\xff", "a\xff", "😀"} {
		for _, n := range []int{0, 1, 64, 86, 128, MaxBytes, MaxBytes + 1} {
			f.Add(strings.Repeat(unit, n))
		}
	}
	f.Fuzz(func(t *testing.T, s string) {
		got := Clip(s)
		require.LessOrEqual(t, len(got), MaxBytes)
		require.True(t, utf8.ValidString(got))
		require.NotContains(t, got, "\x00")
		require.Equal(t, got, Clip(got))
		if len(s) > MaxBytes {
			require.True(t, strings.HasSuffix(got, ellipsis))
		} else if utf8.ValidString(s) && !strings.Contains(s, "\x00") {
			require.Equal(t, s, got)
		}
	})
}

func TestHost(t *testing.T) {
	for addr, want := range map[string]string{"10.0.0.1:80": "10.0.0.1", "10.0.0.1": "10.0.0.1", "[::1]:80": "::1", "::1": "::1", "@": "@"} {
		require.Equal(t, want, Host(addr))
	}
}
