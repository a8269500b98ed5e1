//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/alert/webhook"
	"github.com/keepwatch/keepwatch/storage"
)

// children sends the same traffic through every contender. serve must then find that
// each child has fallen silent, while its gateway goes on pinging.
func children(contender string) {
	const perGateway, every = 47, 3 * time.Second
	gateways := scaled(211)
	name := func(n int) string { return serial(n % (gateways * perGateway)) }
	p := start(contender, setup{serve: fmt.Sprintf(`rules: [{client_id: "from-*", children: "zigbee/+", publish_every: %v}]`, every)})
	defer p.stop()
	f := traffic{
		publishers: gateways, subscribers: 1, copies: 1, size: 113, each: perGateway * 19, burst: 3, window: 499,
		topic:   func(n int) string { return "zigbee/" + name(n) },
		filters: func(int) []string { return []string{"zigbee/#"} },
	}.run(p)
	f.noteDeliveries()
	if contender != serve {
		return
	}

	due := map[string]time.Time{}
	for n := range f.messages() {
		due[name(n)] = f.sent(n).Add(every * 3 / 2)
	}
	go func() {
		for range time.Tick(every / 10) {
			for _, c := range f.senders {
				_ = c.Send(pingreq) // its reader reports a broken connection
			}
		}
	}()
	watcher := p.connect(shape{n: 1, prefix: "watcher-"})[0]
	must(watcher.Subscribe(plugin.PresenceTopic+"#", 0))
	var late []time.Duration
	for len(due) > 0 {
		pk, err := watcher.NextWithin(stall)
		if err != nil {
			log.Fatalf("missed: %d silent children did not time out: %v", len(due), err)
		}
		var status struct {
			ClientID string        `json:"client_id"`
			State    storage.State `json:"state"`
		}
		must(json.Unmarshal(pk.Payload, &status))
		_, child, _ := strings.Cut(status.ClientID, "/")
		if at, ok := due[child]; ok && status.State == storage.Offline {
			late = append(late, time.Since(at))
			delete(due, child)
		}
	}
	noteLateness(late)
}

// alerts has whole sites fall silent, one after another. The webhook must hear of
// every device.
func alerts(contender string) {
	const sites, holdDown = 23, 2 * time.Second
	type call struct {
		webhook.Body
		at time.Time
	}
	perSite := scaled(211)
	calls := make(chan call, sites*perSite)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		c := call{at: time.Now()}
		must(json.NewDecoder(r.Body).Decode(&c.Body))
		calls <- c
	}))
	defer receiver.Close()

	var config strings.Builder
	fmt.Fprintf(&config, "alerts: [{name: on-call, for: %v, webhook: %q}]\nrules:\n", holdDown, receiver.URL)
	for site := range sites {
		fmt.Fprintf(&config, "  - {client_id: site%d-*, group: site%[1]d}\n", site)
	}
	p := start(contender, setup{serve: config.String()})
	defer p.stop()
	untold := map[string]int{} // the index of each device
	for site := range sites {
		s := shape{n: perSite, keepalive: shortKeepalive, prefix: fmt.Sprintf("site%d-", site)}
		p.connect(s)
		for i := range s.n {
			untold[s.hello(i).ID] = site*perSite + i
		}
	}

	var delays []time.Duration
	spent := p.cpu(func() {
		due, late := fallSilent(p.clients, time.Now().Add(settle), shortTimeout)
		noteLateness(late)
		for len(untold) > 0 {
			select {
			case c := <-calls:
				var delay time.Duration
				for _, id := range c.Data.Devices {
					if i, ok := untold[id]; ok {
						delay = max(delay, c.at.Sub(due[i])-holdDown)
						delete(untold, id)
					}
				}
				delays = append(delays, delay)
			case <-time.After(stall):
				log.Fatalf("missed: %d alerts left out %d silent devices", len(delays), len(untold))
			}
		}
	})
	note("Calls of the webhook", float64(len(delays)))
	note("From the end of a hold-down to the call, slowest, ms", ms(percentile(delays, 100)))
	note("CPU per device, from its last ping to the call, µs", us(spent)/float64(len(p.clients)))
}
