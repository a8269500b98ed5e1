package demo

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/broker"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/internal/simdevice"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	anyPort  = "127.0.0.1:0"
	holdDown = 5 * time.Second // longer than the forklift's blips
)

// Keep runs a broker and a larger fleet until ctx ends, and calls started once both
// run. An empty address means the usual one, or any free port if that is taken.
func Keep(ctx context.Context, db, mqtt, http string, stderr io.Writer, started func(*broker.Broker, *config.Config)) error {
	if mqtt == "" {
		mqtt = ifFree(config.DefaultMQTT)
	}
	if http == "" {
		http = ifFree(config.DefaultHTTP)
	}
	cfg, err := newConfig(db, mqtt, http)
	if err != nil {
		return err
	}
	cfg.Rules = fleetRules()
	cfg.Alerts = append(cfg.Alerts, config.Alert{
		Name: broker.DemoName, For: config.HoldDown(holdDown), Kinds: []storage.AlertKind{storage.AlertIncident, storage.AlertOffline},
	})
	listed, err := fleetInventory()
	if err != nil {
		return err
	}
	b, err := startBroker(ctx, cfg, stderr)
	if err != nil {
		return err
	}
	_ = b.Hook().SetInventory(listed) // presence is on
	for _, f := range cast {
		_ = b.Hook().Forget(f.id) // known only if the short demo has used this audit
	}

	// The devices outlive the broker, so that their sessions end as shutdown.
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var fleet sync.WaitGroup
	defer fleet.Wait()
	defer cancel()
	fleet.Go(func() { simdevice.RunFleet(running, b.Listeners()[0].Addr().String()) })
	fleet.Go(func() { simdevice.RunGateway(running, b.Listeners()[0].Addr().String()) })

	started(b, cfg)
	return b.Wait(ctx)
}

// ifFree returns address, or if that is taken, one with any free port.
func ifFree(address string) string {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return anyPort
	}
	l.Close()
	return address
}

func fleetRules() config.Rules {
	rules := config.Rules{
		{ClientID: "meter-*", Group: "meters", PublishEvery: simdevice.PublishEvery},
		{ClientID: "door-*", Group: "doors", WakeEvery: simdevice.WakeEvery},
		{ClientID: simdevice.GatewayID, Group: "canteen", Children: simdevice.GatewayChildren, PublishEvery: simdevice.PublishEvery},
	}
	for _, site := range simdevice.Sites() {
		rules = append(rules, config.Rule{ClientID: fmt.Sprint(site, "/*"), Group: site})
	}
	return rules
}
