package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/plugin/api"
)

// HTTP is where the API, the dashboard, /metrics and /healthz are served.
type HTTP struct {
	Address string  `key:"address"`
	TLS     TLS     `key:"tls" reload:"live"`
	Tokens  []Token `key:"tokens" reload:"live"`
	// PublicURL is where people reach the dashboard, for the links in alerts.
	PublicURL string `key:"public_url" reload:"live"`
	// AdminToken is the secret of one more token. Unlike a list, it has a variable.
	AdminToken string `key:"admin_token" reload:"live"`
}

func (h HTTP) tokenless() bool { return len(h.Tokens) == 0 && h.AdminToken == "" }

func (h HTTP) validate() (string, error) {
	if len(h.TLS.CipherSuites) > 0 {
		return "tls.cipher_suites", errors.New("only MQTT listeners take it")
	}
	if err := (alert.Options{DashboardURL: h.PublicURL}).Validate(); err != nil {
		return "public_url", err
	}
	return "address", checkAddress(h.Address)
}

// Secure reports whether the listener speaks TLS.
func (h HTTP) Secure() bool { return h.TLS.given() }

// Local reports whether only this machine can reach the listener.
func (h HTTP) Local() bool { return isLoopback(h.Address) }

// A Token is an [api.Token], and where its secret is.
type Token struct {
	Name           string   `key:"name"`
	Role           api.Role `key:"role" oneof:"read-only locks admin"`
	Secret         string   `key:"secret"`
	SecretFile     Path     `key:"secret_file"`
	SecretVariable string   `key:"secret_variable"`
}

func (t *Token) validate() (string, error) {
	if t.Role == "" {
		t.Role = api.ReadOnly
	}
	switch {
	case t.Name == "":
		return "", errors.New("want a name")
	case t.secret().sources() != 1:
		return "", errors.New("want exactly one of secret, secret_file and secret_variable")
	}
	return "", nil
}

func (t *Token) secret() secretSetting {
	return secretSetting{"secret", t.Secret, t.SecretFile, t.SecretVariable}
}

func (t *Token) load() (api.Token, error) {
	secret, err := t.secret().load()
	if err != nil {
		return api.Token{}, err
	}
	token := api.Token{Name: t.Name, Role: t.Role, Secret: secret}
	return token, token.Validate()
}

const maxSecretFile = 4096

// ReadSecret returns the one word in a file, however an editor has saved it.
func ReadSecret(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxSecretFile+1))
	if err != nil {
		return "", err
	}
	words := strings.Fields(strings.TrimPrefix(string(text), "\ufeff"))
	if len(words) != 1 || len(text) > maxSecretFile || strings.ContainsRune(words[0], 0) {
		return "", fmt.Errorf("want %s to hold one token and nothing else, in at most %d bytes of UTF-8", path, maxSecretFile)
	}
	return words[0], nil
}

// Tokens reads the secrets. It fails if there are none and the HTTP listener is
// open to the network.
func (c *Config) Tokens() (tokens []api.Token, err error) {
	if c.HTTP.tokenless() && !c.HTTP.Local() {
		return nil, c.Blame("http.address", fmt.Errorf(
			"%q is not a loopback address, and anyone could read the audit and kick devices: "+
				"set KEEPWATCH_HTTP_ADMIN_TOKEN, or add a token to http.tokens in the config file", c.HTTP.Address))
	}
	for i, t := range c.HTTP.Tokens {
		token, err := t.load()
		if err != nil {
			return nil, c.Blame(fmt.Sprintf("http.tokens[%d]", i), err)
		}
		tokens = append(tokens, token)
	}
	if c.HTTP.AdminToken != "" {
		token := api.Token{Name: "admin", Role: api.Admin, Secret: strings.TrimSpace(c.HTTP.AdminToken)}
		if err := token.Validate(); err != nil {
			return nil, c.Blame("http.admin_token", err)
		}
		tokens = append(tokens, token)
	}
	return tokens, c.Blame("http.tokens", new(api.Guard).SetTokens(tokens))
}
