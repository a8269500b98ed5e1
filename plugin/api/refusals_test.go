package api

import (
	"fmt"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/storage"
)

type listed struct {
	Items []map[string]any
	Next  *string
}

// awaitItems returns the first page of a route, once that has n items.
func awaitItems(f *fixture, route string, n int) listed {
	require.Eventually(f.t, func() bool { return len(get[listed](f, route).Items) == n }, mqtttest.Patience, 5*time.Millisecond)
	return get[listed](f, route)
}

func TestRefusalsAndDenialsAreListed(t *testing.T) {
	onBothEngines(t, func(t *testing.T, f *fixture) {
		for n, reason := range []storage.RefusalReason{storage.RefusedPassword, storage.RefusedTLS, "unheard of"} {
			who := storage.Tally{ClientID: fmt.Sprint("gw", n), Username: fmt.Sprint("u", n), RemoteAddr: fmt.Sprintf("10.0.0.%d:1", n)}
			f.hook.RecordRefusal(storage.Refusal{Tally: who, Reason: reason})
		}
		f.hook.RecordDenial(&mqtt.Client{ID: "gw0"}, "shut")

		require.Equal(t, "shut", awaitItems(f, "denials?client_id=gw0", 1).Items[0]["topic"])
		awaitItems(f, "refusals", 3)
		first := get[listed](f, "refusals?limit=2")
		for query, want := range map[string]string{
			"client_id=gw1": "gw1", "username=u1": "gw1", "address=10.0.0.1": "gw1", "reason=hook": "gw2", "cursor=" + *first.Next: "gw0",
		} {
			got := get[listed](f, "refusals?"+query).Items
			require.Len(t, got, 1, query)
			require.Equal(t, want, got[0]["client_id"], query)
		}
	})
}

func TestActionsNameTheCaller(t *testing.T) {
	onBothEngines(t, func(t *testing.T, f *fixture) {
		f.connect("gw")
		const secret = "0123456789abcdef"
		require.NoError(t, f.client.SetTimeout(t.Context(), "gw", time.Hour))
		require.NoError(t, f.guard.SetTokens([]Token{{Name: "ops", Role: Admin, Secret: secret}}))
		ops := f.client
		ops.Token = secret
		require.NoError(t, ops.Kick(t.Context(), "gw"))
		require.NoError(t, f.guard.SetTokens(nil))

		var got []string
		for _, a := range awaitItems(f, "actions?client_id=gw", 2).Items {
			got = append(got, fmt.Sprint(a["actor"], " ", a["action"]))
			require.Contains(t, a["remote_addr"], "127.0.0.1:")
		}
		require.Equal(t, []string{"token:ops kick", "anonymous set_timeout"}, got)
	})
}
