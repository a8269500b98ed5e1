//go:build linux

package main

import (
	"errors"
	"fmt"
	"log"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// traffic describes who publishes what to whom. Messages are numbered from 0, and
// message n is sent by publisher n % publishers.
type traffic struct {
	publishers, subscribers int
	topic                   func(n int) string
	filters                 func(subscriber int) []string
	copies                  int // how many subscribers must get each message

	qos                byte
	retain, persistent bool
	size               int // of a payload

	each  int // messages from each publisher
	burst int // of them in one write; the default is 1

	// Either rate messages are sent each second, whatever the broker does, or a burst
	// is sent whenever fewer than window are on their way. A window below 1,000 fits
	// the queues of every contender.
	rate, window int
}

func (t traffic) messages() int { return t.publishers * t.each }

func (t traffic) payload(n int) string { return fmt.Sprintf("%0*d", t.size, n) }

// number returns which message pk is. It ends the run if that was never sent.
func (t traffic) number(pk packets.Packet) int {
	n, err := strconv.Atoi(string(pk.Payload))
	if err != nil || n < 0 || n >= t.messages() || len(pk.Payload) != t.size || pk.TopicName != t.topic(n) {
		log.Fatalf("damaged: %q on %q was never sent", pk.Payload, pk.TopicName)
	}
	return n
}

// measure is the suite that is only this traffic.
func (t traffic) measure(contender string) {
	p := start(contender, setup{})
	defer p.stop()
	t.run(p).noteDeliveries()
}

// A flow is one run of some traffic.
type flow struct {
	traffic
	broker           *process
	senders          []*mqtttest.Client
	began            time.Time
	sentAt           []atomic.Int64 // for each message, the time since began
	missing          []atomic.Int32 // for each message, its deliveries and acknowledgement still to come
	finished         chan struct{}  // gets a token for each message that misses nothing
	latencies        [][]time.Duration
	disordered       atomic.Int64 // deliveries that came after a later one of the same publisher
	took, spent      time.Duration
	spentSubscribing time.Duration
	subscriptions    atomic.Int64
}

// stall is how long a broker may deliver nothing before the rest counts as lost.
const stall = 10 * time.Second

// run returns once every message has been acknowledged, and has reached all who must
// get it. It ends the run if one does not. The clients stay connected.
func (t traffic) run(p *process) *flow {
	f := &flow{
		traffic: t, broker: p, sentAt: make([]atomic.Int64, t.messages()), missing: make([]atomic.Int32, t.messages()),
		finished: make(chan struct{}, t.messages()), latencies: make([][]time.Duration, t.subscribers),
	}
	for n := range f.missing {
		f.missing[n].Store(int32(t.copies) + int32(min(t.qos, 1)))
	}
	f.senders = p.connect(shape{n: t.publishers, prefix: "from-", persistent: t.persistent})
	receivers := p.connect(shape{n: t.subscribers, prefix: "to-", persistent: t.persistent})
	time.Sleep(settle)
	f.spentSubscribing = p.cpu(func() { each(t.subscribers, func(i int) { f.subscribe(receivers[i], t.filters(i)) }) })

	f.began = time.Now()
	for i, c := range f.senders {
		go f.readAcknowledgements(i, c)
	}
	for i, c := range receivers {
		go f.readDeliveries(i, c)
	}
	f.spent = p.cpu(f.send)
	f.took = time.Since(f.began)
	return f
}

func (f *flow) subscribe(c *mqtttest.Client, filters []string) {
	pk := mqtttest.Subscription(filters[0], f.qos)
	for _, filter := range filters[1:] {
		pk.Filters = append(pk.Filters, packets.Subscription{Filter: filter, Qos: f.qos})
	}
	granted := get(c.Ask(pk, packets.Suback)).ReasonCodes
	if !slices.Equal(granted, slices.Repeat([]byte{f.qos}, len(filters))) {
		log.Fatalf("asked for QoS %d, and was granted %v", f.qos, granted)
	}
	f.subscriptions.Add(int64(len(filters)))
}

func (f *flow) send() {
	burst, sent, finished := max(f.burst, 1), 0, 0
	awaitAllBut := func(n int) {
		for ; sent-finished > n; finished++ {
			select {
			case <-f.finished:
			case <-time.After(stall):
				f.broker.lost(sent-finished, sent)
			}
		}
	}
	for first := 0; first < f.each; first += burst {
		for i, c := range f.senders {
			if f.rate > 0 {
				time.Sleep(time.Until(f.began.Add(time.Duration(sent) * time.Second / time.Duration(f.rate))))
			} else {
				awaitAllBut(f.window - 1)
			}
			var pks []packets.Packet
			for k := first; k < min(first+burst, f.each); k++ {
				n := k*f.publishers + i
				pk := mqtttest.Message(f.topic(n), f.payload(n), f.qos)
				pk.FixedHeader.Retain, pk.PacketID = f.retain, packetID(k)
				pks = append(pks, pk)
				f.sentAt[n].Store(int64(time.Since(f.began)))
			}
			must(c.SetWriteDeadline(time.Now().Add(stall)))
			must(c.Send(pks...))
			sent += len(pks)
		}
	}
	awaitAllBut(0)
}

// packetID is that of a publisher's k-th message.
func packetID(k int) uint16 { return uint16(k%65535 + 1) }

// arrived counts a delivery or the acknowledgement of message n.
func (f *flow) arrived(n int) {
	switch missing := f.missing[n].Add(-1); {
	case missing == 0:
		f.finished <- struct{}{}
	case missing < 0:
		log.Fatalf("repeated: message %d arrived more often than it should", n)
	}
}

// read hands each packet to handle, until the broker is stopped.
func (f *flow) read(c *mqtttest.Client, handle func(packets.Packet) error) {
	for {
		pk, err := c.NextWithin(time.Hour)
		if err == nil {
			err = handle(pk)
		}
		if err != nil && f.broker.stopping.Load() {
			return
		}
		must(err)
	}
}

func (f *flow) readAcknowledgements(publisher int, c *mqtttest.Client) {
	k := 0
	f.read(c, func(pk packets.Packet) error {
		switch pk.FixedHeader.Type {
		case packets.Pubrec:
			return c.Send(mqtttest.Ack(packets.Pubrel, pk.PacketID))
		case packets.Puback, packets.Pubcomp:
			if pk.PacketID != packetID(k) {
				return fmt.Errorf("packet %d was acknowledged before %d", pk.PacketID, packetID(k))
			}
			f.arrived(k*f.publishers + publisher)
			k++
		}
		return nil
	})
}

func (f *flow) readDeliveries(subscriber int, c *mqtttest.Client) {
	next := map[int]int{} // by publisher, the lowest number that would be in order
	f.read(c, func(pk packets.Packet) error {
		if pk.FixedHeader.Type == packets.Pubrel {
			return c.Send(mqtttest.Ack(packets.Pubcomp, pk.PacketID))
		}
		n := f.number(pk)
		if pk.FixedHeader.Qos != f.qos {
			return fmt.Errorf("message %d came at QoS %d", n, pk.FixedHeader.Qos)
		}
		if n < next[n%f.publishers] {
			f.disordered.Add(1)
		}
		next[n%f.publishers] = n + 1
		if f.rate > 0 {
			f.latencies[subscriber] = append(f.latencies[subscriber], time.Since(f.sent(n)))
		}
		f.arrived(n)
		switch f.qos {
		case 1:
			return c.Send(mqtttest.Ack(packets.Puback, pk.PacketID))
		case 2:
			return c.Send(mqtttest.Ack(packets.Pubrec, pk.PacketID))
		}
		return nil
	})
}

// sent returns when message n was sent.
func (f *flow) sent(n int) time.Time { return f.began.Add(time.Duration(f.sentAt[n].Load())) }

func (f *flow) noteDeliveries() {
	deliveries := float64(f.messages() * f.copies)
	if n := int(f.subscriptions.Load()); n > f.subscribers {
		note("CPU per subscription, µs", us(f.spentSubscribing)/float64(n))
	}
	note("CPU per delivery, µs", us(f.spent)/deliveries)
	note("Deliveries a second", deliveries/f.took.Seconds())
	if f.rate > 0 { // at full speed, latency would only measure the window
		all := slices.Concat(f.latencies...)
		note("Latency p50, ms", ms(percentile(all, 50)))
		note("Latency p99, ms", ms(percentile(all, 99)))
	}
	note("Resident at the peak, MB", f.broker.peakKB()/1024)
	if n := f.disordered.Load(); n > 0 {
		log.Fatalf("disordered: %d deliveries were repeated or overtaken", n)
	}
}

// noteStored is for traffic that nobody is subscribed to.
func (f *flow) noteStored(prefix string) {
	note(prefix+"messages a second", float64(f.messages())/f.took.Seconds())
	note(prefix+"CPU per message, µs", us(f.spent)/float64(f.messages()))
}

// collect reads count different messages that the broker has kept from this traffic.
func (f *flow) collect(c *mqtttest.Client, count int) {
	for got := map[int]bool{}; len(got) < count; {
		pk, err := c.NextWithin(stall)
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
			f.broker.lost(count-len(got), count)
		}
		must(err)
		got[f.number(pk)] = true
		if pk.FixedHeader.Qos == 1 {
			must(c.Send(mqtttest.Ack(packets.Puback, pk.PacketID)))
		}
	}
}

// lost ends the run, and says whether the broker has lost messages or hangs.
func (p *process) lost(missing, of int) {
	verdict := "lost"
	c := get(mqtttest.Start(get(mqtttest.Dial(p.url)), mqtttest.Hello{ID: "probe"}))
	if _, err := c.NextWithin(stall); err != nil {
		verdict = "hung"
	}
	log.Fatalf("%s: %d of %d messages were still missing after %v of silence", verdict, missing, of, stall)
}
