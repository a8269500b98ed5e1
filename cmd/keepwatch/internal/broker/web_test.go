package broker

import (
	"errors"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/storage"
)

func TestHealthz(t *testing.T) {
	for _, c := range []struct {
		health storage.Health
		status int
		body   string
	}{
		{storage.Health{Queued: 2, Lag: 30 * time.Millisecond}, 200, `{"status":"ok","audit":{"queued":2,"lag_ms":30,"lost_records":0,"failing":false}}`},
		{storage.Health{Lost: 7}, 503, `{"status":"degraded","audit":{"queued":0,"lag_ms":0,"lost_records":7,"failing":false}}`},
		{storage.Health{Err: errors.New("disk full")}, 503, `{"status":"degraded","audit":{"queued":0,"lag_ms":0,"lost_records":0,"failing":true}}`},
	} {
		for shared, status := range map[bool]int{false: c.status, true: 200} {
			w := httptest.NewRecorder()
			healthz(func() storage.Health { return c.health }, nil, func() alert.Health { return alert.Health{} }, shared)(w, nil)
			assert.Equal(t, status, w.Code)
			assert.JSONEq(t, c.body, w.Body.String())
		}
	}
}
