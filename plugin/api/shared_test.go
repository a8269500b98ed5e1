package api

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
)

func TestADeviceOnAnotherBroker(t *testing.T) {
	url := postgresURL(t)
	a, b := sharedFixture(t, url, "a"), sharedFixture(t, url, "b")
	eventually := func(check func(*assert.CollectT)) {
		t.Helper()
		require.EventuallyWithT(t, check, mqtttest.Patience, 10*time.Millisecond)
	}
	c := b.connect("gw-07")
	b.settle(1)

	type place struct {
		Node   string
		Shared bool
	}
	assert.Equal(t, place{"a", true}, get[place](a, "status"))
	assert.Equal(t, "b", get[place](a, "device?client_id=gw-07").Node)
	eventually(func(t *assert.CollectT) {
		assert.Contains(t, serve(a, local(http.MethodGet, "why?client_id=gw-07", "")).Body.String(), "or later")
	})
	eventually(func(c *assert.CollectT) {
		e := refusal(t, serve(a, local(http.MethodPost, "set-timeout", `{"client_id": "gw-07", "timeout_ms": 1}`)))
		assert.Equal(c, Error{Status: 409, Code: "other_broker", Node: "b", Message: `client "gw-07" is on broker "b"; send this request there`}, e)
	})
	assert.ErrorIs(t, a.client.SetTimeout(t.Context(), "nobody", time.Second), plugin.ErrNotConnected)

	eventually(func(c *assert.CollectT) { assert.NoError(c, a.client.Kick(t.Context(), "gw-07")) })
	require.NoError(t, c.SetDeadline(time.Now().Add(mqtttest.Patience)))
	_, _ = io.Copy(io.Discard, c)
	b.settle(0)
	eventually(func(c *assert.CollectT) { assert.NoError(c, a.client.Forget(t.Context(), "gw-07")) })
	eventually(func(t *assert.CollectT) {
		_, err := b.hook.Device("gw-07")
		assert.ErrorIs(t, err, plugin.ErrUnknownDevice)
	})
}
