package auth

import (
	"crypto/pbkdf2"
	"crypto/sha512"
	"strings"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestBadLinesAreNamedButNotQuoted(t *testing.T) {
	good := entry("ann", "secret", 1)
	for line, want := range map[string]string{
		"hunter2":                        "want USER:HASH",
		":hunter2":                       "want USER:HASH",
		"bob:hunter2":                    "not hashed",
		"bob:":                           "not hashed",
		"bob:$argon2id$v=19$hunter2":     "not a whole",
		"bob:$7$hunter2$AAAA$AAAA":       "iteration count",
		"bob:$7$1000001$AAAA$hunter2":    "iteration count",
		"bob:$6$AAAA$hunter2":            "damaged",
		"b\x00o\x00b\x00:\x00hunter2":    "UTF-8",
		"b\xf6b:hunter2":                 "UTF-8",
		"# old line ends\rbob:hunter2\r": "line ends",
		good:                             "twice",
	} {
		path := file(t, good+"\n"+line)
		_, err := Load(Config{PasswordFile: path})
		require.ErrorContains(t, err, path+":3: ")
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
	for _, line := range []string{
		"user", "topic", "Topic a", "bob:hunter2", "topic hunter2 a", "topic read a/#/b", "pattern a+",
		"topic read a # why", "topic read\ta",
	} {
		path := file(t, "user ann\n"+line)
		_, err := Load(Config{ACLFile: path, AllowAnonymous: true})
		require.ErrorContains(t, err, path+":2: ", line)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestBadConfigs(t *testing.T) {
	for want, c := range map[string]Config{
		"nobody could connect":   {},
		"read the password file": {PasswordFile: t.TempDir()},
		"needs verified users":   {AllowAnonymous: true, ClientIDPattern: "%u"},
		"want %u once":           {CertificateNames: true, ClientIDPattern: "*-%u"},
		"put a separator":        {CertificateNames: true, ClientIDPattern: "%u*"},
	} {
		_, err := Load(c)
		require.ErrorContains(t, err, want)
	}
}

func TestFilesAsWindowsSavesThem(t *testing.T) {
	passwd, acl := entry("ann", "secret", 1), "user ann\ntopic read a b\npattern %u/#\n"
	windows := func(text string) string {
		return file(t, "\ufeff"+strings.ReplaceAll(text, "\n", " \r\n\r\n  # note\r\n"))
	}
	require.Equal(t,
		load(t, Config{PasswordFile: file(t, passwd), ACLFile: file(t, acl)}),
		load(t, Config{PasswordFile: windows(passwd), ACLFile: windows(acl)}))
}

func TestKeyDerivesPBKDF2(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		length := rapid.SampledFrom([]int{0, 1, 20, 127, 128, 129, 500}).Draw(t, "length")
		password := rapid.SliceOfN(rapid.Byte(), length, length).Draw(t, "password")
		salt, iterations := rapid.String().Draw(t, "salt"), rapid.IntRange(1, 20).Draw(t, "iterations")
		want, err := pbkdf2.Key(sha512.New, string(password), []byte(salt), iterations, sha512.Size)
		require.NoError(t, err)
		require.Equal(t, [sha512.Size]byte(want), newKey(password).derive(salt, iterations))
	})
}

func TestKeyHoldsNoPlaintext(t *testing.T) {
	k := newKey([]byte("AAAAAAAA"))
	for _, pad := range []byte{0, 0x36, 0x5c} {
		require.NotContains(t, string(k.inner[:])+string(k.outer[:]), strings.Repeat(string(rune('A'^pad)), 8))
	}
}

func TestOwnersOfIDs(t *testing.T) {
	for _, c := range []struct{ pattern, id, owner string }{
		{"%u", "ann", "ann"},
		{"gw-%u", "gw-ann", "ann"},
		{"gw-%u", "ann", ""},
		{"%u.gw", "ann.gw.gw", "ann.gw"},
		{"%u.gw", "ann.gw2", ""},
		{"%u-*", "ann-1", "ann"},
		{"%u-*", "ann-b-1", "ann-b"},
		{"%u-*", "ann", ""},
	} {
		p, err := parseIDPattern(c.pattern)
		require.NoError(t, err)
		require.Equal(t, c.owner, p.owner(c.id), "%+v", c)
	}
}

func TestAnIDCannotOpenADollarTree(t *testing.T) {
	rules := load(t, Config{AllowAnonymous: true, ACLFile: file(t, "pattern %c/#\npattern $x/%c\n")})
	cl := &mqtt.Client{ID: "$keepwatch"}
	require.False(t, rules.mayRead(cl, "$keepwatch/devices/a"))
	require.True(t, rules.mayRead(cl, "$x/$keepwatch"))
}

// Mosquitto does this from 2.1 on.
func TestASlashInANameReachesNobodyElse(t *testing.T) {
	rules := load(t, Config{AllowAnonymous: true, ACLFile: file(t, `
pattern c/%c/#
pattern u/%u/#
pattern open/#
pattern deny open/%c
pattern c/b/c/shared
user a/b
topic own
`)})
	for _, c := range []struct {
		user, id, topic string
		want            bool
	}{
		{"a", "b", "c/b/c/x", true},
		{"a", "b/c", "c/b/c/x", false},
		{"a", "b/", "c/b/", false},
		{"a", "b/c", "u/a/x", true},
		{"a", "b/c", "c/b/c/shared", true},
		{"a", "b/c", "open/x", true},
		{"a", "b/c", "open/b/c", false},
		{"a/b", "b", "u/a/b/x", false},
		{"a/b", "b", "c/b/x", true},
		{"a/b", "b", "own", true},
	} {
		cl := &mqtt.Client{ID: c.id, Properties: mqtt.ClientProperties{Username: []byte(c.user)}}
		require.Equal(t, c.want, rules.mayRead(cl, c.topic), "%+v", c)
		require.Equal(t, c.want, rules.mayWrite(cl, c.topic), "%+v", c)
	}
}
