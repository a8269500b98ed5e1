package config

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
)

// CipherSuites are the TLS 1.2 cipher suites that one name stands for.
type CipherSuites []uint16

// UnmarshalText reads a suite's IANA or OpenSSL name, or "default" for all that
// Go holds to be secure.
func (c *CipherSuites) UnmarshalText(text []byte) error {
	name := strings.ToUpper(string(text))
	var known []string
	for _, s := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		if !slices.Contains(s.SupportedVersions, tls.VersionTLS12) {
			if name == s.Name {
				return fmt.Errorf("%s belongs to TLS 1.3, whose suites are always on: want only those of TLS 1.2", s.Name)
			}
			continue
		}
		if name == s.Name || name == opensslName(s) || name == "DEFAULT" && !s.Insecure {
			*c = append(*c, s.ID)
		}
		known = append(known, opensslName(s))
	}
	if len(*c) == 0 {
		return fmt.Errorf("unknown cipher suite %q; want default, or the OpenSSL or IANA name of one of %s", text, strings.Join(known, ", "))
	}
	return nil
}

var opensslSpelling = strings.NewReplacer(
	"TLS_RSA_WITH_", "", "TLS_", "", "WITH_", "",
	"AES_", "AES", "_CBC_", "-", "POLY1305_SHA256", "POLY1305", "3DES_EDE_CBC", "DES-CBC3", "RC4_128", "RC4",
	"_", "-",
)

// opensslName returns AES128-SHA256 for TLS_RSA_WITH_AES_128_CBC_SHA256.
func opensslName(s *tls.CipherSuite) string { return opensslSpelling.Replace(s.Name) }
