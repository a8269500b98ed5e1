package api

import (
	"net/http"
	"time"

	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/plugin/alert"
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
	Alerts      *alertsStatus         `json:"alerts"`      // nil without an alerter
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

type alertsStatus struct {
	Sender         bool             `json:"sender"`
	Receivers      []receiverStatus `json:"receivers"`
	HeartbeatError *string          `json:"heartbeat_error"`
}

type receiverStatus struct {
	Name         string       `json:"name"`
	Receiver     string       `json:"receiver"`
	Pending      int          `json:"pending"`
	FailingSince report.Value `json:"failing_since"`
	Error        *string      `json:"error"`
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
	if h.delivery != nil {
		s.Alerts = alertsStatusOf(h.delivery())
	}
	writeJSON(w, http.StatusOK, s)
	return nil
}

func alertsStatusOf(health alert.Health) *alertsStatus {
	s := &alertsStatus{Sender: health.Sender, Receivers: []receiverStatus{}, HeartbeatError: errorText(health.HeartbeatErr)}
	for _, r := range health.Receivers {
		receiver := receiverStatus{Name: r.Entry, Receiver: r.Receiver, Pending: r.Pending, FailingSince: report.Time(r.FailingSince)}
		if r.Error != "" {
			receiver.Error = &r.Error
		}
		s.Receivers = append(s.Receivers, receiver)
	}
	return s
}

func errorText(err error) *string {
	if err == nil {
		return nil
	}
	return new(err.Error())
}
