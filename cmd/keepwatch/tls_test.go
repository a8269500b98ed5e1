//go:build unix

package main

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// rsaCertificate writes rsa.pem, a certificate for 127.0.0.1 and its key.
func (s site) rsaCertificate() *x509.CertPool {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(s.t, err)
	like := mqtttest.Certificate("broker").Leaf
	template := &x509.Certificate{NotAfter: like.NotAfter, IPAddresses: like.IPAddresses}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(s.t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	s.write("rsa.pem", string(cert)+string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	pool := x509.NewCertPool()
	require.True(s.t, pool.AppendCertsFromPEM(cert))
	return pool
}

func TestOldFirmwareGetsInOnlyWhereItsSuiteIsNamed(t *testing.T) {
	t.Parallel()
	site := newSite(t, `
listeners:
  - {type: tls, address: 127.0.0.1:0, tls: {cert_file: rsa.pem, key_file: rsa.pem}}
  - {type: tls, address: 127.0.0.1:0, tls: {cert_file: rsa.pem, key_file: rsa.pem, cipher_suites: [AES128-SHA256]}}
  - {type: tls, address: 127.0.0.1:0, tls: {cert_file: rsa.pem, key_file: rsa.pem, cipher_suites: [default, AES128-SHA256]}}
`)
	roots := site.rsaCertificate()
	s := site.start()
	admitted := func(version uint16, suites ...uint16) (by []bool) {
		for _, url := range s.urls {
			conn, err := tls.Dial("tcp", strings.TrimPrefix(url, "tls://"), &tls.Config{RootCAs: roots, MaxVersion: version, CipherSuites: suites})
			by = append(by, err == nil)
			if err != nil {
				require.ErrorContains(t, err, "handshake failure")
				continue
			}
			c, err := mqtttest.Connect(conn, mqtttest.Hello{})
			require.NoError(t, err)
			require.NoError(t, c.Ping())
			conn.Close()
		}
		return by
	}
	require.Equal(t, []bool{false, true, true}, admitted(tls.VersionTLS12, tls.TLS_RSA_WITH_AES_128_CBC_SHA256))
	require.Equal(t, []bool{false, false, false}, admitted(tls.VersionTLS12, tls.TLS_RSA_WITH_AES_128_CBC_SHA))
	require.Equal(t, []bool{true, false, true}, admitted(tls.VersionTLS12, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256))
	require.Equal(t, []bool{true, true, true}, admitted(tls.VersionTLS13))
}
