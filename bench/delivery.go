//go:build linux

package main

import (
	"fmt"
	"time"
)

// meter returns the topic of publisher i.
func meter(i int) string { return "meters/" + serial(i) + "/reading" }

// pairs gives each publisher a subscriber of its own.
func pairs(qos byte) traffic {
	t := pairsOf(37)
	t.qos, t.size, t.each = qos, 83, scaled([]int{7919, 2111, 1013}[qos])
	t.burst, t.window = 7, 37*7 // Mosquitto takes only 20 at a time from a publisher at QoS 2
	return t
}

func pairsOf(count int) traffic {
	return traffic{
		publishers: count, subscribers: count, copies: 1,
		topic:   func(n int) string { return meter(n % count) },
		filters: func(i int) []string { return []string{meter(i)} },
	}
}

func persistentPairs() traffic {
	t := pairs(1)
	t.persistent = true
	return t
}

func broadcast(qos byte) traffic {
	return traffic{
		publishers: 1, subscribers: 103, copies: 103, qos: qos, size: 83,
		each: scaled([]int{4513, 1511}[qos]), burst: 97, window: 1,
		topic:   func(int) string { return "news/firmware" },
		filters: func(int) []string { return []string{"news/firmware"} },
	}
}

// wildcards has one filter for each machine, in one of four forms.
func wildcards() traffic {
	const filtersEach = 101
	subscribers := scaled(997)
	levels := func(machine int) (hall, id string) { return fmt.Sprint("hall-", machine%89), serial(machine) }
	return traffic{
		publishers: 37, subscribers: subscribers, copies: 1, size: 83, each: scaled(2111), burst: 7, window: 37 * 7,
		topic: func(n int) string {
			hall, id := levels(n * 7919 % (subscribers * filtersEach))
			return "plant/" + hall + "/" + id + "/spindle/rpm"
		},
		filters: func(i int) (filters []string) {
			for machine := i * filtersEach; machine < (i+1)*filtersEach; machine++ {
				hall, id := levels(machine)
				filters = append(filters, []string{
					"plant/" + hall + "/" + id + "/#",
					"plant/" + hall + "/" + id + "/+/rpm",
					"plant/+/" + id + "/spindle/+",
					"+/+/" + id + "/#",
				}[machine%4])
			}
			return filters
		},
	}
}

func shared() traffic {
	const groups, members = 3, 13
	t := pairs(1)
	t.subscribers, t.copies, t.each = groups*members, groups, scaled(907)
	t.filters = func(i int) []string { return []string{fmt.Sprintf("$share/workers-%d/meters/+/reading", i%groups)} }
	return t
}

// The next three have the shapes of EMQ's Open MQTT Benchmark, at rates that two
// cores can both make and serve.

// steadily has t send small messages at QoS 1 for a few seconds.
func steadily(t traffic, rate int) traffic {
	t.qos, t.size, t.rate = 1, 17, rate
	t.each = max(int(scaled(4*time.Second).Seconds()*float64(rate))/t.publishers, 1)
	return t
}

func pointToPoint() traffic {
	t := pairsOf(scaled(4703))
	return steadily(t, t.publishers)
}

func fanOut() traffic {
	t := pairsOf(5)
	t.subscribers, t.copies = scaled(971), scaled(971)
	t.filters = func(int) []string { return []string{meter(0), meter(1), meter(2), meter(3), meter(4)} }
	return steadily(t, 19)
}

func fanIn() traffic {
	t := pointToPoint()
	t.subscribers = 47
	t.filters = func(int) []string { return []string{"$share/backend/meters/#"} }
	return t
}

// retained stores a message for each device, and reads them site by site, which fits
// the queues of every contender, and then all at once.
func retained(contender string) {
	const sites = 61
	p := start(contender, setup{mosquitto: "persistence true"})
	defer p.stop()
	empty := p.residentKB()
	f := traffic{
		publishers: sites, qos: 1, retain: true, size: 139, each: scaled(827), burst: 7, window: sites * 7,
		topic: func(n int) string { return fmt.Sprintf("state/site-%d/%s/config", n%sites, serial(n)) },
	}.run(p)
	f.noteStored("Storing: ")
	note("Resident per message at the peak, KB", (p.peakKB()-empty)/float64(f.messages()))

	read := func(prefix string, filters ...string) {
		clients := p.connect(shape{n: len(filters), prefix: prefix})
		began := time.Now()
		spent := p.cpu(func() {
			for i, c := range clients {
				must(c.Subscribe(filters[i], 0))
				f.collect(c, f.messages()/len(filters))
			}
		})
		note(prefix+"ms for a subscription", ms(time.Since(began))/float64(len(filters)))
		note(prefix+"CPU per message, µs", us(spent)/float64(f.messages()))
	}
	var bySite []string
	for site := range sites {
		bySite = append(bySite, fmt.Sprintf("state/site-%d/+/config", site))
	}
	read("One site: ", bySite...)
	read("All sites: ", "state/#")
}
