//go:build unix

package main

import (
	"crypto/pbkdf2"
	"crypto/sha512"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// A site is a directory with a config file, and the files that it names.
type site struct {
	t   *testing.T
	dir string
}

func newSite(t *testing.T, config string) site {
	s := site{t, t.TempDir()}
	s.write("k.yaml", config)
	return s
}

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

func (s site) write(name, text string) {
	require.NoError(s.t, os.WriteFile(s.path(name), []byte(text), 0o600))
}

func (s site) start() *server {
	return start(s.t, "serve", "--config", s.path("k.yaml"), "--http=127.0.0.1:0")
}

// certificate writes FILE.crt and FILE.key, for a subject that is its own
// authority, and returns the text of the first.
func (s site) certificate(file, subject string) string {
	cert := mqtttest.Certificate(subject)
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	require.NoError(s.t, err)
	text := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}))
	s.write(file+".crt", text)
	s.write(file+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	return text
}

const password = "hunter2"

// users writes the file passwd, in which everyone has that password.
func (s site) users(names ...string) {
	salt, encode := []byte("twelve bytes"), base64.StdEncoding.EncodeToString
	hash, err := pbkdf2.Key(sha512.New, password, salt, 101, sha512.Size)
	require.NoError(s.t, err)
	var text strings.Builder
	for _, name := range names {
		fmt.Fprintf(&text, "%s:$7$101$%s$%s\n", name, encode(salt), encode(hash))
	}
	s.write("passwd", text.String())
}

// join connects a raw client to the first listener.
func (s *server) join(t *testing.T, hello mqtttest.Hello) *mqtttest.Client {
	t.Helper()
	conn, err := mqtttest.Dial("tcp://" + s.mqttAddr)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	c, err := mqtttest.Connect(conn, hello)
	require.NoError(t, err)
	return c
}

// reload sends SIGHUP, and returns what is logged up to the outcome.
func (s *server) reload(t *testing.T) string {
	t.Helper()
	before := len(s.stderr.String())
	require.NoError(t, s.cmd.Process.Signal(syscall.SIGHUP))
	s.stderr.await(t, func(log string) bool { return strings.Contains(log[before:], "reload") })
	return s.stderr.String()[before:]
}

func (s *server) awaitMetric(t *testing.T, line string) {
	t.Helper()
	require.Eventually(t, func() bool {
		resp, err := http.Get(strings.TrimSuffix(s.healthURL, "healthz") + "metrics")
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		text, _ := io.ReadAll(resp.Body)
		return strings.Contains(string(text), "\n"+line+"\n")
	}, waitTimeout, 20*time.Millisecond, line)
}
