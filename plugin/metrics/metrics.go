// Package metrics exports a keepwatch hook's figures to Prometheus. It stands
// apart from the hook so that only programs that want Prometheus link it.
//
//	prometheus.MustRegister(metrics.New(hook))
//
// No label names a device, and only so many name a group, so the number of series
// is bounded whatever the fleet. All but those of a group exist from the start.
package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
)

const prefix = "keepwatch_"

var (
	devices  = prometheus.NewDesc(prefix+"devices", "Known devices, by state. Brokers that share an audit each count them all.", []string{"state"}, nil)
	lockEnds = prometheus.NewDesc(prefix+"lock_ends_total", "Grants of locks that ended, by reason.", []string{"reason"}, nil)
)

// A Collector is a [prometheus.Collector] of one hook.
type Collector struct {
	hook *plugin.Hook

	started, stalls, stalled prometheus.Counter
	denied                   prometheus.Counter
	ended, timeouts, refused *prometheus.CounterVec
	lateness                 prometheus.Histogram
}

// New returns a collector that counts from now until the hook stops. Call it
// after the hook has been added to its server, and before the server serves.
func New(hook *plugin.Hook) *Collector {
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: prefix + name, Help: help}
	}
	c := &Collector{
		hook:    hook,
		started: prometheus.NewCounter(counter("sessions_started_total", "Sessions that began.")),
		stalls:  prometheus.NewCounter(counter("stalls_total", "Times that the broker did not run for a while.")),
		stalled: prometheus.NewCounter(counter("stalled_seconds_total", "Time spent in stalls.")),
		ended:   prometheus.NewCounterVec(counter("sessions_ended_total", "Sessions that ended, by reason."), []string{"reason"}),
		timeouts: prometheus.NewCounterVec(counter("timeouts_total", "Silences that outlasted their limit."),
			[]string{"kind", "enforced"}),
		refused: prometheus.NewCounterVec(counter("refusals_total", "Connections that were refused, by reason."), []string{"reason"}),
		denied:  prometheus.NewCounter(counter("denied_publishes_total", "Publishes that the ACL denied.")),
		lateness: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "detection_lateness_seconds",
			Help: "How long after its limit an enforced timeout was noticed.",
			// From the wheel's tick to the grace after a stall.
			Buckets: []float64{.001, .002, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10},
		}),
	}
	for _, reason := range storage.EndReasons() {
		c.ended.WithLabelValues(string(reason))
	}
	for _, kind := range storage.TimeoutKinds() {
		c.timeouts.WithLabelValues(string(kind), "true")
		c.timeouts.WithLabelValues(string(kind), "false")
	}
	for _, reason := range storage.RefusalReasons() {
		c.refused.WithLabelValues(string(reason))
	}
	hook.Subscribe(c.count)
	return c
}

// Persistence returns a collector of the health of the file of MQTT state. Give it
// the Err method of a persist.Store.
func Persistence(err func() error) prometheus.Collector {
	opts := prometheus.GaugeOpts{Name: prefix + "persistence_failing", Help: "1 while MQTT state cannot be saved, else 0."}
	return prometheus.NewGaugeFunc(opts, func() float64 { return failing(err()) })
}

func failing(err error) float64 {
	if err != nil {
		return 1
	}
	return 0
}

func (c *Collector) count(e plugin.Event) {
	switch e := e.(type) {
	case plugin.Connected:
		c.started.Inc()
	case plugin.Ended:
		c.ended.WithLabelValues(string(e.EndReason)).Inc()
	case plugin.TimedOut:
		c.timeouts.WithLabelValues(string(e.Kind), strconv.FormatBool(e.Enforced)).Inc()
		if e.Enforced {
			c.lateness.Observe((e.Silence - e.Limit).Seconds())
		}
	case plugin.Refused:
		c.refused.WithLabelValues(string(e.Reason)).Add(float64(e.Added))
	case plugin.PublishDenied:
		c.denied.Add(float64(e.Added))
	case plugin.Stalled:
		c.stalls.Inc()
		c.stalled.Add(e.Duration.Seconds())
	}
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(ch chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, ch) }

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	for _, counted := range []prometheus.Collector{c.started, c.ended, c.timeouts, c.lateness, c.stalls, c.stalled, c.refused, c.denied} {
		counted.Collect(ch)
	}

	c.collectGroups(ch)
	c.collectMutes(ch)

	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	report := func(kind prometheus.ValueType, name string, value float64, help string) {
		ch <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, nil), kind, value)
	}
	stats, health := c.hook.Stats(), c.hook.Health()
	report(gauge, "sessions", float64(stats.Sessions), "Sessions that are open.")
	for state, n := range stats.Devices {
		ch <- prometheus.MustNewConstMetric(devices, gauge, float64(n), string(state))
	}
	report(counter, "sessions_over_device_limit_total", float64(stats.OverLimit), "Sessions left out of presence because too many devices are known.")
	report(counter, "dropped_messages_total", float64(stats.DroppedMessages), "Messages dropped because a subscriber's queue was full.")
	report(counter, "unwatched_child_messages_total", float64(stats.UnwatchedChildMessages), "Messages about a child of a gateway that is past a limit, or whose name cannot be used.")
	report(counter, "missed_events_total", float64(stats.MissedEvents), "Events that a callback, or this collector, fell too far behind to get.")
	report(gauge, "audit_queued_records", float64(health.Queued), "Records that wait to be written.")
	report(gauge, "audit_lag_seconds", health.Lag.Seconds(), "How long the oldest queued record has waited.")
	report(counter, "audit_lost_records_total", float64(health.Lost), "Records lost because the audit's queue was full or the database refused them.")
	report(gauge, "audit_failing", failing(health.Err), "1 if the last write to the audit failed, else 0.")

	if manager := c.hook.Locks(); manager != nil {
		locks := manager.Stats()
		report(gauge, "locks_held", float64(locks.Held), "Locks that are held.")
		report(gauge, "lock_waiters", float64(locks.Waiting), "Requests that wait in line for a lock.")
		report(counter, "lock_grants_total", float64(locks.Granted), "Locks that were granted.")
		report(counter, "lock_store_failures_total", float64(locks.Failures), "Changes to locks that the store refused.")
		for _, reason := range lock.EndReasons() {
			ch <- prometheus.MustNewConstMetric(lockEnds, counter, float64(locks.Ended[reason]), string(reason))
		}
	}
}
