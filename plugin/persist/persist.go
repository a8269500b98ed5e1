// Package persist keeps a mochi server's persistent sessions, their queues and
// its retained messages across restarts and crashes.
//
//	err := errors.Join(persist.ResumeInOrder(server), persist.Attach(server, "sessions.bolt"))
//
// It is mochi's bolt hook, mended. Each change waits for the disk, so it does not
// suit a high rate of retained messages, or of QoS 1 to persistent sessions.
package persist

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	mqtt "github.com/mochi-mqtt/server/v2"
	stored "github.com/mochi-mqtt/server/v2/hooks/storage"
	"github.com/mochi-mqtt/server/v2/hooks/storage/bolt"
	"github.com/mochi-mqtt/server/v2/packets"
)

// persistence is mochi's bolt hook, mended. Every write of that hook waits for
// the disk, so this one also keeps from it all that a restart has no use for.
type persistence struct {
	bolt.Hook
	server *mqtt.Server
	kept   sync.Map // the ids of the sessions in the file
}

// Attach keeps the server's state in the file at path, which only its owner can
// read. Call it after adding all other hooks, and before the server serves.
func Attach(server *mqtt.Server, path string) error {
	if err := server.AddHook(&persistence{server: server}, &bolt.Options{Path: path}); err != nil {
		return fmt.Errorf("open %s: %w; want a new file, or a bolt file that no other broker has open", path, cmp.Or(errors.Unwrap(err), err))
	}
	return os.Chmod(path, 0o600) // in case someone else created it
}

func (p *persistence) Provides(call byte) bool {
	return p.Hook.Provides(call) && call != mqtt.OnSysInfoTick && call != mqtt.StoredSysInfo && call != mqtt.OnWillSent
}

func (p *persistence) keeps(cl *mqtt.Client) bool {
	_, ok := p.kept.Load(cl.ID)
	return ok
}

func (p *persistence) OnSessionEstablished(cl *mqtt.Client, pk packets.Packet) {
	props := &cl.Properties
	if props.ProtocolVersion == 5 && props.Props.SessionExpiryInterval == 0 || props.ProtocolVersion < 5 && props.Clean {
		p.forget(cl)
		return
	}
	p.kept.Store(cl.ID, true)
	p.Hook.OnSessionEstablished(cl, pk)
}

func (p *persistence) OnDisconnect(cl *mqtt.Client, _ error, expire bool) {
	if expire && !cl.IsTakenOver() {
		p.forget(cl)
	}
}

func (p *persistence) OnClientExpired(cl *mqtt.Client) {
	if current, _ := p.server.Clients.Get(cl.ID); current == cl {
		p.forget(cl)
	}
}

// forget removes a session. bolt would leave its subscriptions and messages
// for the next client with that id.
func (p *persistence) forget(cl *mqtt.Client) {
	if _, ok := p.kept.LoadAndDelete(cl.ID); !ok {
		return
	}
	for _, pk := range cl.State.Inflight.GetAll(false) {
		p.Hook.OnQosComplete(cl, pk)
	}
	for _, sub := range cl.State.Subscriptions.GetAll() {
		p.Hook.OnUnsubscribed(cl, packets.Packet{Filters: packets.Subscriptions{sub}})
	}
	p.Hook.OnClientExpired(cl)
}

// OnSubscribed leaves out refused filters, which a restart would grant.
func (p *persistence) OnSubscribed(cl *mqtt.Client, pk packets.Packet, codes []byte) {
	for i, code := range codes {
		if code < packets.ErrUnspecifiedError.Code && p.keeps(cl) {
			p.Hook.OnSubscribed(cl, packets.Packet{Filters: pk.Filters[i : i+1]}, []byte{code})
		}
	}
}

func (p *persistence) OnUnsubscribed(cl *mqtt.Client, pk packets.Packet) {
	if p.keeps(cl) {
		p.Hook.OnUnsubscribed(cl, pk)
	}
}

func (p *persistence) OnQosPublish(cl *mqtt.Client, pk packets.Packet, sent int64, resends int) {
	if pk.FixedHeader.Type != packets.Puback && !pk.FixedHeader.Dup && p.keeps(cl) {
		p.Hook.OnQosPublish(cl, pk, sent, resends)
	}
}

func (p *persistence) OnQosComplete(cl *mqtt.Client, pk packets.Packet) {
	if p.keeps(cl) {
		p.Hook.OnQosComplete(cl, pk)
	}
}

// OnQosDropped spares the messages of a session that is being resumed. mochi
// drops them and then stores them again, so a crash in between would lose them.
func (p *persistence) OnQosDropped(cl *mqtt.Client, pk packets.Packet) {
	if !cl.IsTakenOver() {
		p.OnQosComplete(cl, pk)
	}
}

func (p *persistence) StoredClients() ([]stored.Client, error) {
	clients, err := p.Hook.StoredClients()
	for i, c := range clients {
		p.kept.Store(c.ID, true)
		clients[i].Properties.SessionExpiryIntervalFlag = true // not stored, and without it nothing expires
		clients[i].Properties.TopicAliasMaximum = 0            // aliases end with their connection
	}
	return clients, err
}

// StoredInflightMessages restores the queues itself. bolt leaves the packet id
// out of all but the key, so mochi would keep one message per client, as id 0.
func (p *persistence) StoredInflightMessages() ([]stored.Message, error) {
	messages, err := p.Hook.StoredInflightMessages()
	for _, m := range messages {
		id, err := strconv.ParseUint(m.ID[strings.LastIndex(m.ID, ":")+1:], 10, 16)
		if err != nil {
			return nil, err
		}
		if cl, ok := p.server.Clients.Get(m.Client); ok {
			m.PacketID = uint16(id)
			cl.State.Inflight.Set(restore(m))
		}
	}
	return nil, err
}

func (p *persistence) StoredRetainedMessages() ([]stored.Message, error) {
	messages, err := p.Hook.StoredRetainedMessages()
	for _, m := range messages {
		p.server.Topics.RetainMessage(restore(m))
	}
	return nil, err
}

// restore returns a message with its expiry, which mochi would forget.
func restore(m stored.Message) packets.Packet {
	pk := m.ToPacket()
	if interval := pk.Properties.MessageExpiryInterval; interval > 0 {
		pk.ProtocolVersion, pk.Expiry = 5, pk.Created+int64(interval)
	}
	return pk
}
