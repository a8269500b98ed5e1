package transport

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// unwrapAll returns the data and the pings in a stream that comes in pieces.
func unwrapAll(stream []byte, piece int) (data []byte, pings []string, err error) {
	var f frames
	for p := range slices.Chunk(bytes.Clone(stream), piece) {
		n := f.unwrap(p, func(payload []byte) { pings = append(pings, string(payload)) })
		data = append(data, p[:n]...)
	}
	return data, pings, f.err
}

var frameCases = []struct {
	name, stream, data string
	pings              []string
	err                error
}{
	{"masked", "\x82\x85\x01\x02\x03\x04`````", "abcda", nil, nil},
	{"empty", "\x82\x80mask", "", nil, nil},
	{"16-bit length", "\x82\xfe\x00\x01\x00\x00\x00\x00a", "a", nil, nil},
	{"64-bit length", "\x82\xff\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00a", "a", nil, nil},
	{"a ping between fragments", "\x02\x81\x00\x00\x00\x00a\x89\x81\x00\x00\x00\x00p\x80\x81\x00\x00\x00\x00b", "ab", []string{"p"}, nil},
	{"close", "\x82\x81\x00\x00\x00\x00a\x88\x80mask\x82\x81\x00\x00\x00\x00b", "a", nil, io.EOF},
	{"text", "\x81\x81", "", nil, errNotBinary},
	{"not masked", "\x82\x01", "", nil, errBadFrame},
	{"compressed", "\xc2\x81", "", nil, errBadFrame},
	{"a continuation of nothing", "\x80\x81", "", nil, errBadFrame},
	{"a message within a message", "\x02\x80mask\x82\x80", "", nil, errBadFrame},
	{"a long ping", "\x89\xfe", "", nil, errBadFrame},
	{"a ping in fragments", "\x09\x80", "", nil, errBadFrame},
}

func TestFrames(t *testing.T) {
	for _, c := range frameCases {
		data, pings, err := unwrapAll([]byte(c.stream), len(c.stream))
		require.Equal(t, c.data, string(data), c.name)
		require.Equal(t, c.pings, pings, c.name)
		require.Equal(t, c.err, err, c.name)
	}
}

// However a stream is cut up, it means the same.
func FuzzFrames(f *testing.F) {
	for _, c := range frameCases {
		f.Add([]byte(c.stream), byte(0))
		f.Add([]byte(c.stream), byte(2))
	}
	f.Fuzz(func(t *testing.T, stream []byte, piece byte) {
		wantData, wantPings, wantErr := unwrapAll(stream, len(stream)+1)
		data, pings, err := unwrapAll(stream, int(piece)+1)
		require.Equal(t, string(wantData), string(data))
		require.Equal(t, wantPings, pings)
		require.Equal(t, wantErr, err)
	})
}
