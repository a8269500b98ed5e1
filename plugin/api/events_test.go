package api

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
)

func (f *fixture) subscribe(query string, token Token) *bufio.Reader {
	r, err := http.NewRequestWithContext(f.t.Context(), http.MethodGet, f.client.URL+Prefix+"events?"+query, nil)
	require.NoError(f.t, err)
	r.Header.Set("Authorization", "Bearer "+token.Secret)
	resp, err := f.client.HTTP.Do(r)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { resp.Body.Close() })
	require.Equal(f.t, "text/event-stream", resp.Header.Get("Content-Type"))
	return bufio.NewReader(resp.Body)
}

func nextEvent(t *testing.T, in *bufio.Reader) (name, data string) {
	for {
		line, err := in.ReadString('\n')
		require.NoError(t, err)
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); field {
		case "event":
			name = value
		case "data":
			return name, value
		}
	}
}

func TestEvents(t *testing.T) {
	const id = "gw\n\nevent: forged\ndata: 1"
	f := newFixture(t)
	all, some := f.subscribe("", Token{}), f.subscribe("types=ended&client_id=other", Token{})
	f.timeOut(id)
	for _, want := range [][2]string{{"connected", "Session"}, {"presence", "Device"}, {"timed_out", "Timeout"}, {"ended", "Session"}, {"presence", "Device"}} {
		name, data := nextEvent(t, all)
		require.Equal(t, want[0], name)
		conforms(t, schema{Ref: want[1]}, []byte(data))
		assert.Contains(t, data, fmt.Sprintf("%q", id))
	}

	f.timeOut("other")
	name, data := nextEvent(t, some)
	assert.Equal(t, "ended", name)
	assert.Contains(t, data, `"client_id":"other"`)
}

func TestStreamsAreBoundedAndEndOnClose(t *testing.T) {
	f := newFixture(t)
	var last io.Reader
	for range maxStreams {
		last = f.subscribe("", Token{})
	}
	assert.Equal(t, "busy", refusal(t, serve(f, local(http.MethodGet, "events", ""))).Code)
	f.Close()
	_, err := io.ReadAll(last)
	require.NoError(t, err)
	assert.Eventually(t, func() bool { return len(f.streams) == 0 }, mqtttest.Patience, time.Millisecond)
}

func TestStreamEndsWithItsToken(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.guard.SetTokens([]Token{admin, viewer}))
	kept, withdrawn := f.subscribe("", admin), f.subscribe("", viewer)
	require.NoError(t, f.guard.SetTokens([]Token{admin}))
	f.connect("gw-07")

	name, _ := nextEvent(t, kept)
	assert.Equal(t, "connected", name)
	rest, err := io.ReadAll(withdrawn)
	require.NoError(t, err)
	assert.NotContains(t, string(rest), "gw-07")
}

func TestSlowStreamIsToldWhatItMissed(t *testing.T) {
	const sent = 50_000
	s := &stream{types: eventTypes, ready: make(chan struct{}, 1)}
	for range sent {
		s.put(plugin.Forgotten{ClientID: "gw-07"}, nil)
	}
	out := string(s.take())
	assert.Less(t, len(out), maxBacklog+200)
	assert.True(t, strings.HasSuffix(out, fmt.Sprintf("event: missed\ndata: {\"count\":%d}\n\n", sent-strings.Count(out, "forgotten"))))
	s.put(plugin.Forgotten{ClientID: "gw-08", Seq: 1}, nil)
	assert.Equal(t, "event: forgotten\ndata: {\"client_id\":\"gw-08\",\"seq\":1}\n\n", string(s.take()))
}
