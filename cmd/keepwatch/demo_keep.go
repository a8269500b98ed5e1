package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/internal/simdevice"
)

const anyPort = "127.0.0.1:0"

// keepDemo runs a broker and a simulated fleet until it is interrupted.
func keepDemo(cmd *cobra.Command, db string) error {
	flags := sources(cmd).Flags
	for name, usual := range map[string]string{"mqtt": config.DefaultMQTT, "http": config.DefaultHTTP} {
		if flags[name] == "" {
			flags[name] = ifFree(usual)
		}
	}
	b, err := startDemoBroker(cmd, db, flags["mqtt"], flags["http"], fleetRules())
	if err != nil {
		return err
	}
	for _, f := range demoFleet {
		_ = b.hook.Forget(f.id) // known only if the short demo has used this audit
	}

	// The devices outlive the broker, so that their sessions end as shutdown.
	ctx, cancel := context.WithCancel(context.WithoutCancel(cmd.Context()))
	var fleet sync.WaitGroup
	defer fleet.Wait()
	defer cancel()
	fleet.Go(func() { simdevice.RunFleet(ctx, b.listeners[0].Addr().String()) })

	b.printAddresses(cmd)
	where := ""
	if addr := b.web.listener.Addr().String(); addr != config.DefaultHTTP {
		where = " --http " + addr
	}
	cmd.Printf(`
A simulated fleet is running, and its first gateway is about to fail.
Open the dashboard, or try these in another terminal. Ctrl-C ends it.

  %[1]s devices --problems%[2]s
  %[1]s why harbour/sensor-07%[2]s
  %[1]s incidents%[2]s
  %[1]s uptime%[2]s
  %[1]s timeouts --follow%[2]s
  %[1]s kick meter-1%[3]s
`, shellQuote(os.Args[0]), dbArgument(db), where)
	return b.wait(cmd.Context())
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
	}
	for _, site := range simdevice.Sites() {
		rules = append(rules, config.Rule{ClientID: fmt.Sprint(site, "/*"), Group: site})
	}
	return rules
}
