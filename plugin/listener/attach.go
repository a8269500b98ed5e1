package listener

import (
	"errors"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/plugin/listener/internal/broker"
	"github.com/keepwatch/keepwatch/plugin/listener/internal/transport"
)

// Attach adds listeners to a server that does not serve yet. Call it once, with
// all of them, and after setting the server's Capabilities.
//
// It adds one hook. If MaximumMessageExpiryInterval is at mochi's default, with
// which every message is lost after a day, it sets that to 0.
//
// The server's Close then ends every connection within 2 s. With the keepwatch
// hook, call its Stop first.
func Attach(server *mqtt.Server, limits Limits, all ...*Listener) error {
	if err := limits.Validate(); err != nil {
		return err
	}
	switch {
	case len(all) == 0:
		return errors.New("there is no listener to attach: make one with listener.Listen")
	case broker.Of(server) != nil:
		return errors.New("this server already has listeners attached: call Attach once, with all of them")
	}
	var entrances []*broker.Entrance
	for _, l := range all {
		entrances = append(entrances, &broker.Entrance{
			Name: l.ID(), Scheme: l.Protocol(), Socket: l.socket, Proxies: &l.proxies,
			Layers: transport.Config{TLS: l.config.TLS, WebSocket: l.config.WebSocket, Origins: l.config.Origins},
		})
	}
	return broker.Add(server, limits.forBroker(), entrances)
}

// Serve is server.Serve for a large fleet. It does not start mochi's sweeps, which
// copy the table of clients twice a second and are of no use to these listeners, and
// it leaves the sessions of clients that are away out of server.Clients.
//
// A server that also has other listeners, or one of mochi's storage hooks, needs
// those sweeps. For it, Serve calls server.Serve.
func Serve(server *mqtt.Server) error {
	if b := broker.Of(server); b != nil {
		return b.Serve()
	}
	return server.Serve()
}
