package api

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
)

func TestMuteAndUnmute(t *testing.T) { onBothEngines(t, testMuteAndUnmute) }

func testMuteAndUnmute(t *testing.T, f *fixture) {
	f.connect("a")
	f.connect("b")
	c, ctx := start(t, f.ServeHTTP), t.Context()
	own, err := c.Mute(ctx, storage.MuteRequest{MuteTarget: storage.MuteTarget{ClientID: "a"}, For: time.Hour, Reason: "<b>"})
	require.NoError(t, err)
	all, err := c.Mute(ctx, storage.MuteRequest{MuteTarget: storage.MuteTarget{All: true}, From: time.Now().Add(time.Hour), Until: time.Now().Add(2 * time.Hour)})
	require.NoError(t, err)
	assert.Equal(t, []storage.Mute{own, all}, f.hook.Mutes())

	states := func(query string) (found []string) {
		conforms(t, loadSpec(t).Components.Schemas["MutePage"], get[json.RawMessage](f, "mutes?"+query))
		for _, m := range get[whole[struct{ Scope, State string }]](f, "mutes?"+query).Items {
			found = append(found, m.Scope+" "+m.State)
		}
		return found
	}
	assert.Equal(t, []string{"all scheduled", "device active"}, states("covering=a"))
	assert.Equal(t, []string{"all scheduled"}, states("covering=b"))
	assert.Equal(t, []string{"device active"}, states("client_id=a"))

	for _, bad := range []struct{ route, body, code string }{
		{"mute", `{"for_ms": 1000}`, "bad_mute"},
		{"mute", `{"client_id": "", "group": "", "for_ms": 1000}`, "bad_mute"},
		{"mute", `{"all": true, "for_ms": 9223372036854775807}`, "bad_mute"},
		{"mute", `{"all": true, "for_ms": 1000, "from": "2020-01-01T00:00:00Z"}`, "bad_mute"},
		{"mute", `{"all": true, "until": "tomorrow"}`, "bad_request"},
		{"mute", `{"client_id": "nobody", "for_ms": 1000}`, "unknown_device"},
		{"mute", `{"client_id": "a\u0000", "for_ms": 1000}`, "bad_mute"},
		{"mute", `{"group": "nowhere", "for_ms": 1000}`, "unknown_group"},
		{"unmute", `{}`, "bad_mute"},
		{"unmute", `{"id": 1, "all": true}`, "bad_request"},
		{"unmute", `{"id": 99}`, "not_muted"},
		{"unmute", `{"client_id": "b"}`, "not_muted"},
	} {
		assert.Equal(t, bad.code, refusal(t, serve(f, local(http.MethodPost, bad.route, bad.body))).Code, bad.body)
	}

	ended, err := c.EndMute(ctx, all.ID)
	require.NoError(t, err)
	assert.Equal(t, "anonymous", ended.UnmutedBy)
	_, err = c.Unmute(ctx, all.MuteTarget)
	assert.ErrorIs(t, err, storage.ErrNotMuted)
	assert.Contains(t, states("all=true"), "device active")
	assert.Len(t, states("all=true"), 2)
}
