package wire

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"
)

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{
		"82 06 0001 00 0001 61", // which mochi's decoder panics on
		"10 0d 0004 4d515454 04 02 003c 0001 61",
		"10 0f 0006 4d5149736470 83 c2 0000 0001 61",
		"10 22 0004 4d515454 05 ce 0000 05 1100000009 0000 05 1800000001 0001 77 0000 0001 75 0000",
		"30 04 0001 74 78", "3d 1c 0001 74 0007 15 0101 0200000005 080001 72 090000 26 00016b 0000 78",
		"40 02 0001", "50 08 0001 80 04 1f 0001 78", "62 03 0001 92", "70 02 0001",
		"82 09 0001 02 0b07 0001 23 2e", "a2 06 0001 00 0001 2b", "c0 00", "e0 01 04", "e0 07 00 05 1100000001",
		"f0 06 18 04 15 0001 6d", "30 ff ff ff ff",
	} {
		b, err := hex.DecodeString(strings.ReplaceAll(seed, " ", ""))
		require.NoError(f, err)
		for version := range byte(3) {
			f.Add(b, version)
		}
	}
	f.Fuzz(func(t *testing.T, b []byte, version byte) {
		version = V31 + version%3
		size, err := Size(b)
		if err != nil || size == 0 || size > len(b) {
			return
		}
		var pk packets.Packet
		if b[0]>>4 == packets.Connect {
			_, err = DecodeConnect(&pk, b[:size])
		} else {
			err = Decode(&pk, b[:size], version)
		}
		if err != nil {
			var code packets.Code
			require.ErrorAs(t, err, &code)
			require.GreaterOrEqual(t, code.Code, packets.ErrUnspecifiedError.Code)
			return
		}
		if pk.FixedHeader.Type == packets.Publish && !pk.Properties.TopicAliasFlag {
			requireForwardedWhole(t, &pk)
		}
	})
}

func requireForwardedWhole(t *testing.T, pk *packets.Packet) {
	sent := PublishOf(pk)
	encoded := append(sent.AppendHeader(nil, pk.ProtocolVersion), sent.Payload...)
	require.Len(t, encoded, sent.Size(pk.ProtocolVersion))
	var got packets.Packet
	require.NoError(t, Decode(&got, encoded, pk.ProtocolVersion))
	got.FixedHeader.Remaining = pk.FixedHeader.Remaining
	require.Equal(t, *pk, got)
	require.Equal(t, pk.Properties, sent.Packet().Properties)
}
