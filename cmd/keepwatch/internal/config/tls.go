package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
)

// TLS names the certificates of a server, and whom it trusts.
type TLS struct {
	CertFile          Path   `key:"cert_file"`
	KeyFile           Path   `key:"key_file"`
	ClientCAFile      Path   `key:"client_ca_file"`
	ClientCertificate string `key:"client_certificate" oneof:"required optional"`
	// CipherSuites, unless empty, take the place of Go's for TLS 1.2.
	CipherSuites []CipherSuites `key:"cipher_suites"`
}

func (t TLS) given() bool { return !reflect.ValueOf(t).IsZero() }

func (t TLS) validate() (string, error) {
	switch {
	case t.given() && (t.CertFile == "" || t.KeyFile == ""):
		return "", errors.New("want both cert_file and key_file")
	case t.ClientCertificate != "" && t.ClientCAFile == "":
		return "client_certificate", errors.New("want client_ca_file with it")
	}
	return "", nil
}

// requiresCertificate reports whether every client must show a certificate.
func (t TLS) requiresCertificate() bool {
	return t.ClientCAFile != "" && t.ClientCertificate != "optional"
}

// Load reads the files.
func (t TLS) Load() (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(string(t.CertFile), string(t.KeyFile))
	if err != nil {
		return nil, fmt.Errorf("want a PEM certificate in %s and its unencrypted key in %s: %w", t.CertFile, t.KeyFile, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, CipherSuites: slices.Concat(t.CipherSuites...)}
	if t.ClientCAFile == "" {
		return config, nil
	}
	authorities, err := os.ReadFile(string(t.ClientCAFile))
	if err != nil {
		return nil, err
	}
	config.ClientCAs, config.ClientAuth = x509.NewCertPool(), tls.VerifyClientCertIfGiven
	if !config.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("want PEM certificates in %s", t.ClientCAFile)
	}
	if t.requiresCertificate() {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return config, nil
}
