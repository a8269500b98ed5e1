package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/storage"
)

var (
	openAlerts      = alertDesc("open_alerts", "Alerts that are not resolved; 0 on a broker that is not the sender.", "kind")
	alertSender     = alertDesc("alert_sender", "1 if this broker is the one that sends alerts, else 0.")
	alertsUnwritten = alertDesc("alerts_unrecorded", "Alerts whose latest change has yet to reach the audit.")
	heartbeatFails  = alertDesc("alert_heartbeat_failing", "1 if the last call to the heartbeat URL failed, else 0.")

	receiverFails     = alertDesc("alert_receiver_failing", "1 while the receiver does not take its messages, else 0.", "name", "receiver")
	deliveriesPending = alertDesc("alert_deliveries_pending", "Messages that wait for the receiver.", "name", "receiver")
	deliveriesMade    = alertDesc("alert_deliveries_total", "Messages that the receiver has taken.", "name", "receiver")
	deliveriesDropped = alertDesc("alert_deliveries_dropped_total", "Messages that were given up.", "name", "receiver")
	deliveryFailures  = alertDesc("alert_delivery_failures_total", "Attempts that failed.", "name", "receiver")
)

func alertDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prefix+name, help, labels, nil)
}

// Alerts returns the metrics of an alerter, given its Health method.
func Alerts(health func() alert.Health) prometheus.Collector { return alertCollector(health) }

type alertCollector func() alert.Health

func (alertCollector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		openAlerts, alertSender, alertsUnwritten, heartbeatFails,
		receiverFails, deliveriesPending, deliveriesMade, deliveriesDropped, deliveryFailures,
	} {
		out <- d
	}
}

func (health alertCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, v float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, v, labels...)
	}
	counter := func(d *prometheus.Desc, v int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(v), labels...)
	}
	oneIf := map[bool]float64{true: 1}

	h := health()
	for _, kind := range storage.AlertKinds() {
		gauge(openAlerts, float64(h.Open[kind]), string(kind))
	}
	gauge(alertSender, oneIf[h.Sender])
	gauge(alertsUnwritten, float64(h.Unrecorded))
	gauge(heartbeatFails, failing(h.HeartbeatErr))
	for _, r := range h.Receivers {
		gauge(receiverFails, oneIf[r.Error != ""], r.Entry, r.Receiver)
		gauge(deliveriesPending, float64(r.Pending), r.Entry, r.Receiver)
		counter(deliveriesMade, r.Delivered, r.Entry, r.Receiver)
		counter(deliveriesDropped, r.Dropped, r.Entry, r.Receiver)
		counter(deliveryFailures, r.Failures, r.Entry, r.Receiver)
	}
}
