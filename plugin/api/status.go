package api

import (
	"net/http"
	"time"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/storage"
)

type status struct {
	Now         report.Value          `json:"now"`
	Node        report.Value          `json:"node"` // null without a store
	Shared      bool                  `json:"shared"`
	MQTTAddress *string               `json:"mqtt_address"`
	Sessions    int                   `json:"sessions"`
	Devices     map[storage.State]int `json:"devices"`     // nil without presence
	Audit       *auditStatus          `json:"audit"`       // nil without a store
	Persistence *persistenceStatus    `json:"persistence"` // nil if no MQTT state is kept
	Caller      callerStatus          `json:"caller"`
}

type auditStatus struct {
	Queued int     `json:"queued"`
	Lag    int64   `json:"lag_ms"`
	Lost   int64   `json:"lost_records"`
	Error  *string `json:"error"`
}

type persistenceStatus struct {
	Error *string `json:"error"`
}

type callerStatus struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
}

// status reads only memory, so it still answers when the disk does not.
func (h *Handler) status(w http.ResponseWriter, r *http.Request) error {
	if err := newParams(r).finish(); err != nil {
		return err
	}
	stats := h.hook.Stats()
	s := status{Now: report.Time(time.Now()), Sessions: stats.Sessions, Devices: stats.Devices, Caller: callerStatus(CallerFrom(r.Context()))}
	if h.store != nil {
		s.Node, s.Shared = report.Text(h.hook.Node()), h.store.Shared()
		health := h.hook.Health()
		s.Audit = &auditStatus{Queued: health.Queued, Lag: health.Lag.Milliseconds(), Lost: health.Lost, Error: errorText(health.Err)}
	}
	if h.mqttAddr != nil {
		s.MQTTAddress = new(h.mqttAddr.String())
	}
	if h.persistence != nil {
		s.Persistence = &persistenceStatus{errorText(h.persistence())}
	}
	writeJSON(w, http.StatusOK, s)
	return nil
}

func errorText(err error) *string {
	if err == nil {
		return nil
	}
	return new(err.Error())
}
