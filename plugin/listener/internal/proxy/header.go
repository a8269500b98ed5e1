package proxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/pires/go-proxyproto"
)

// go-proxyproto parses a header, but cannot stop in the middle of one and go on when
// more has come. So this file finds where a header ends, and hands it over whole.

const (
	maxV1Size = 107 // with its CRLF
	// Version 2 has a fixed part, whose last two bytes give the length of the rest.
	v2FixedSize = 16
	maxV2Size   = v2FixedSize + 4096 // go-proxyproto's limit; a cloud's load balancer sends about 100
)

// An Error is a reason to refuse a connection over its header, or its lack of one.
type Error string

func (e Error) Error() string { return string(e) }

const (
	// ErrUnlisted is for a header where none is expected. See [StartsHeader].
	ErrUnlisted Error = "a PROXY header came from an address that is not listed as a proxy"

	errMissing   Error = "a listed proxy sent no PROXY header"
	errMalformed Error = "the PROXY header is malformed"
)

// StartsHeader reports whether the first bytes of a stream are those of a header. No
// stream of MQTT, TLS or WebSocket starts like that.
func StartsHeader(b []byte) bool {
	return bytes.HasPrefix(b, proxyproto.SIGV1) || bytes.HasPrefix(b, proxyproto.SIGV2)
}

// headerSize returns the size of the header at the start of b, or 0 if more has to come.
func headerSize(b []byte) (int, error) {
	switch {
	case bytes.HasPrefix(b, proxyproto.SIGV1):
		size := bytes.IndexByte(b[:min(len(b), maxV1Size)], '\n') + 1
		if size == 0 && len(b) >= maxV1Size {
			return 0, tooLarge(maxV1Size)
		}
		return size, nil
	case bytes.HasPrefix(b, proxyproto.SIGV2):
		if len(b) < v2FixedSize {
			return 0, nil
		}
		size := v2FixedSize + int(binary.BigEndian.Uint16(b[v2FixedSize-2:]))
		switch {
		case size > maxV2Size:
			return 0, tooLarge(maxV2Size)
		case size > len(b):
			return 0, nil
		}
		return size, nil
	case bytes.HasPrefix(proxyproto.SIGV1, b), bytes.HasPrefix(proxyproto.SIGV2, b):
		return 0, nil
	}
	return 0, errMissing
}

func tooLarge(limit int) error { return Error(fmt.Sprintf("the PROXY header is over %d bytes", limit)) }

func parseHeader(whole []byte) (*proxyproto.Header, error) {
	h, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(whole), len(whole)))
	if err != nil {
		return nil, errMalformed + ": " + Error(err.Error())
	}
	return h, nil
}
