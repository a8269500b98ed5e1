package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/internal/simdevice"
)

// A script is what a device does on one connection.
type script func(d *simdevice.Device, hangUp func())

// fleet gives each client id its keepalive, and a script for each connection.
var fleet = []struct {
	id        string
	keepalive time.Duration
	scripts   []script
}{
	{"meter-good", 2 * time.Second, []script{reports}},
	{"meter-stuck", 2 * time.Second, []script{pingsThenReports}},
	{"gateway", time.Second, []script{dies}},
	{"legacy-plc", 0, []script{dies}},
	{"battery-door", 0, []script{naps(time.Second), naps(3 * time.Second)}},
	{"loose-cable", 0, []script{drops, drops, drops}},
	{"cloned", 0, []script{stays, stays, stays, stays}},
	{"dashboard-7f3a", 0, []script{stays}},
}

func stays(*simdevice.Device, func()) {}

func dies(d *simdevice.Device, _ func()) {
	d.FallSilent()
	<-d.Done()
}

func drops(_ *simdevice.Device, hangUp func()) {
	hangUp()
	time.Sleep(300 * time.Millisecond)
}

func reports(d *simdevice.Device, _ func()) {
	for range 16 {
		_ = d.Publish("readings/kwh", "1")
		time.Sleep(250 * time.Millisecond)
	}
}

func pingsThenReports(d *simdevice.Device, _ func()) {
	time.Sleep(3500 * time.Millisecond)
	_ = d.Publish("readings/kwh", "1")
}

func naps(length time.Duration) script {
	return func(d *simdevice.Device, _ func()) {
		_ = d.Disconnect()
		time.Sleep(length)
	}
}

// simulate runs every script. Devices that are still connected stay until ctx ends.
func simulate(ctx context.Context, addr string) error {
	errs := make([]error, len(fleet))
	var all sync.WaitGroup
	for i, device := range fleet {
		all.Go(func() {
			for _, play := range device.scripts {
				link, hangUp := context.WithCancel(ctx)
				context.AfterFunc(ctx, hangUp)
				var d *simdevice.Device
				if d, errs[i] = simdevice.Connect(link, addr, simdevice.Options{ID: device.id, Keepalive: device.keepalive}); errs[i] != nil {
					return
				}
				play(d, hangUp)
			}
		})
	}
	all.Wait()
	return errors.Join(errs...)
}
