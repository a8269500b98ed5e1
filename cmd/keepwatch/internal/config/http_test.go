package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/api"
)

const secret = "0123456789abcdef"

// Nothing here binds or resolves an address.
func TestHTTPBeyondLoopbackNeedsAToken(t *testing.T) {
	for _, address := range []string{"0.0.0.0:1", ":1", "[::]:1", "broker.invalid:1"} {
		_, err := load(t, file(t, "http: {address: '"+address+"'}")).Tokens()
		assert.ErrorContains(t, err, "k.yaml:1: http.address")
		_, err = load(t, file(t, "http: {address: '"+address+"', tokens: [{name: a, secret: "+secret+"}]}")).Tokens()
		assert.NoError(t, err)
	}
}

func TestTokenFromAVariableIsReadOnlyByDefault(t *testing.T) {
	t.Setenv("KEEPWATCH_GRAFANA", secret)
	src := file(t, "http: {tokens: [{name: a, secret_variable: KEEPWATCH_GRAFANA}]}")
	src.Env = []string{"KEEPWATCH_GRAFANA=" + secret, "KEEPWATCH_TOKEN=x"}
	c := load(t, src)
	tokens, err := c.Tokens()
	require.NoError(t, err)
	assert.Equal(t, []api.Token{{Name: "a", Role: api.ReadOnly, Secret: secret}}, tokens)
	assert.Empty(t, c.UnknownVariables)
}

func TestAdminTokenNeedsNoFile(t *testing.T) {
	running := load(t, Sources{Env: []string{"KEEPWATCH_HTTP=:1", "KEEPWATCH_HTTP_ADMIN_TOKEN=" + secret + "\n"}})
	tokens, err := running.Tokens()
	require.NoError(t, err)
	assert.Equal(t, []api.Token{{Name: "admin", Role: api.Admin, Secret: secret}}, tokens)
	_, _, err = running.Reload(Sources{})
	require.ErrorContains(t, err, "none left")

	_, err = load(t, Sources{Env: []string{"KEEPWATCH_HTTP_ADMIN_TOKEN=0123"}}).Tokens()
	assert.ErrorContains(t, err, `KEEPWATCH_HTTP_ADMIN_TOKEN: token "admin" is shorter`)
}

func TestBadTokenNamesItsLineButNotItsSecret(t *testing.T) {
	for token, want := range map[string]string{
		"{name: a}":                             "k.yaml:3: http.tokens[0]: want exactly one",
		"{secret: SECRET}":                      "k.yaml:3: http.tokens[0]: want a name",
		"{name: a, secret: SECRET, role: root}": "k.yaml:3: http.tokens[0].role: want one of",
		"{name: a, secret: '0123'}":             "k.yaml:3: http.tokens[0]: token \"a\" is shorter",
		"{name: a, secret_variable: SECRET}":    "k.yaml:3: http.tokens[0]: the variable",
		"{name: a, secret_file: k.yaml}":        "to hold one token",
		"&a {name: a, secret: SECRET}\n  - *a":  "k.yaml:2: http.tokens: tokens \"a\" and \"a\" have the same secret",
	} {
		c, err := Load(file(t, "http:\n  tokens:\n  - "+strings.ReplaceAll(token, "SECRET", secret)))
		if err == nil {
			_, err = c.Tokens()
		}
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), secret)
	}
}

func TestSecretFileHoweverItIsSaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	for _, text := range []string{secret, secret + "\n", "\ufeff" + secret + " \r\n\r\n"} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		got, err := ReadSecret(path)
		require.NoError(t, err)
		assert.Equal(t, secret, got)
	}
}

func TestTurningHTTPSOffNeedsARestart(t *testing.T) {
	running := load(t, file(t, "{db: /a, http: {tls: {cert_file: /c, key_file: /k}}}"))
	next, needRestart, err := running.Reload(file(t, "db: /a"))
	require.NoError(t, err)
	assert.Equal(t, []string{"http.tls"}, needRestart)
	assert.Equal(t, running.HTTP.TLS, next.HTTP.TLS)
}
