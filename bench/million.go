//go:build linux

package main

import (
	"bytes"
	"io"
	"log"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

// million runs a fleet that is too large for one process's files. The broker is in
// this process, so its figures include the devices, at about 250 bytes each.
func million(string) {
	const silentOneIn = 97
	period := max(scaled(time.Minute).Round(time.Second), 4*time.Second)
	timeout := period * 3 / 2
	s := shape{n: scaled(1_000_003), keepalive: uint16(period.Seconds())}
	l := make(memoryListener)
	hook, pid := embed(l), os.Getpid()
	empty := proc(pid, "status", "VmRSS")

	devices := make([]atomic.Pointer[memoryDevice], s.n)
	silent := func(i int) bool { return i%silentOneIn == 0 }
	var stop atomic.Bool
	var pinging sync.WaitGroup
	pinging.Go(func() {
		began := time.Now()
		for turn := 0; !stop.Load(); turn++ {
			time.Sleep(time.Until(began.Add(time.Duration(float64(period) * float64(turn) / float64(s.n)))))
			if d := devices[turn%s.n].Load(); d != nil && !silent(turn%s.n) {
				d.send(pingBytes)
			}
		}
	})

	began := time.Now()
	spent := cpuOf(pid, func() { each(s.n, func(i int) { devices[i].Store(l.connect(s.hello(i).Packet())) }) })
	note("All have connected, s", time.Since(began).Seconds())
	note("CPU per connect, µs", us(spent)/float64(s.n))

	began = time.Now()
	spent = cpuOf(pid, func() { time.Sleep(timeout + time.Second) })
	note("CPU while they ping, % of a core", 100*spent.Seconds()/time.Since(began).Seconds())
	stop.Store(true)
	pinging.Wait()
	time.Sleep(time.Second) // for the last answers
	peak := proc(pid, "status", "VmHWM")
	note("Resident at the peak, GB", peak/(1<<20))
	note("Resident per device at the peak, KB", (peak-empty)/float64(s.n))

	var late []time.Duration
	for i := range devices {
		switch d := devices[i].Load(); {
		case silent(i) && d.closedAt.Load() == nil:
			log.Fatalf("missed: silent device %d is still connected", i)
		case silent(i):
			late = append(late, d.closedAt.Load().Sub(d.connectedAt)-timeout)
		case d.closedAt.Load() != nil:
			log.Fatalf("dropped: device %d was pinging", i)
		case d.unanswered.Load() != 0:
			log.Fatalf("lost: a ping of device %d was not answered", i)
		}
	}
	noteLateness(late)
	if lost := hook.Health().Lost; lost > 0 {
		log.Fatalf("lost: %d records of the audit", lost)
	}
}

var (
	pingBytes     = []byte{packets.Pingreq << 4, 0}
	pingrespBytes = []byte{packets.Pingresp << 4, 0}
	connackBytes  = []byte{packets.Connack << 4, 2, 0, 0}
)

// A memoryListener accepts the connections that are sent on it. It never closes.
type memoryListener chan net.Conn

func (l memoryListener) Accept() (net.Conn, error) { return <-l, nil }
func (memoryListener) Close() error                { return nil }
func (memoryListener) Addr() net.Addr              { return memoryAddr }

var memoryAddr = &net.UnixAddr{Net: "memory", Name: "memory"}

// connect returns once the broker has answered.
func (l memoryListener) connect(pk packets.Packet) *memoryDevice {
	var connect bytes.Buffer
	must(pk.ConnectEncode(&connect))
	d := &memoryDevice{packets: make(chan []byte, 1), connectedAt: time.Now()}
	d.accepted.Add(1)
	d.send(connect.Bytes())
	l <- d
	d.accepted.Wait()
	return d
}

// A memoryDevice is the broker's end of a connection, and the device too. A net.Pipe
// and a client would take about as much memory as is being measured.
type memoryDevice struct {
	packets     chan []byte // nil ends the connection
	unread      []byte
	unanswered  atomic.Int32
	accepted    sync.WaitGroup
	connectedAt time.Time
	closedAt    atomic.Pointer[time.Time]
}

func (d *memoryDevice) send(packet []byte) {
	d.unanswered.Add(1)
	d.offer(packet)
}

func (d *memoryDevice) offer(packet []byte) {
	select {
	case d.packets <- packet:
	default: // the broker has stopped reading, which the counts will show
	}
}

func (d *memoryDevice) Read(p []byte) (int, error) {
	if d.unread == nil {
		d.unread = <-d.packets
	}
	if d.closedAt.Load() != nil {
		return 0, io.EOF
	}
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	if len(d.unread) == 0 {
		d.unread = nil // lets go of the CONNECT
	}
	return n, nil
}

func (d *memoryDevice) Write(p []byte) (int, error) {
	switch {
	case bytes.Equal(p, connackBytes):
		d.accepted.Done()
	case !bytes.Equal(p, pingrespBytes):
		log.Fatalf("got % x, want a CONNACK that accepts, or a PINGRESP", p)
	}
	d.unanswered.Add(-1)
	return len(p), nil
}

func (d *memoryDevice) Close() error {
	d.closedAt.CompareAndSwap(nil, new(time.Now()))
	d.offer(nil)
	return nil
}

func (*memoryDevice) LocalAddr() net.Addr              { return memoryAddr }
func (*memoryDevice) RemoteAddr() net.Addr             { return memoryAddr }
func (*memoryDevice) SetDeadline(time.Time) error      { return nil }
func (*memoryDevice) SetReadDeadline(time.Time) error  { return nil }
func (*memoryDevice) SetWriteDeadline(time.Time) error { return nil }
