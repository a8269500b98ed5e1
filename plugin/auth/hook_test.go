package auth

import (
	"bytes"
	"crypto/tls"
	"io"
	"runtime"
	"sync"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

const rootACL = "user root\ntopic #\n"

func (b *broker) witness() *mqtttest.Client {
	c := b.connect(as("root", "witness"))
	require.NoError(b.t, c.Subscribe("#", 0))
	return c
}

func (b *broker) reload(c Config) map[string]error {
	reasons := make(map[string]error)
	for _, r := range b.auth.Reload(load(b.t, c)) {
		reasons[r.ClientID] = r.Reason
	}
	return reasons
}

func TestReloadRevokesOnlyTheBarred(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		kept := entry("kept", "secret", 101)
		others := func(password string) string { return entry("salted", "secret", 7) + entry("changed", password, 101) }
		b := start(t, k, Config{AllowAnonymous: true, PasswordFile: file(t, kept+others("secret")+entry("removed", "secret", 101))})
		clients := make(map[string]*mqtttest.Client)
		for _, user := range []string{"kept", "salted", "changed", "removed"} {
			clients[user] = b.connect(as(user, user))
		}
		b.connect(as("", "anonymous"))
		b.connect(as("kept", "stray"))
		b.connect(as("kept", ""))

		revoked := b.reload(Config{PasswordFile: file(t, kept+others("new")), ClientIDPattern: "%u"})
		require.Equal(t, map[string]error{
			"changed": errNewPassword, "removed": errUserGone, "anonymous": errAnonymous, "stray": errClientID,
		}, revoked)
		for id := range revoked {
			require.NoError(t, b.watch.Kick(id))
		}
		_, err := clients["removed"].Rest(mqtttest.Patience)
		require.NoError(t, err)
		require.NoError(t, clients["salted"].Ping())
		require.EqualValues(t, 5, answer(t, b.dial(), as("changed", "changed")))
	})
}

func TestReloadChecksNamesThatWereTakenOnTrust(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{AllowAnonymous: true})
		b.connect(as("ann", "real"))
		b.connect(hello{ID: "guess", Username: "ann"})
		require.Equal(t, map[string]error{"guess": errNewPassword}, b.reload(Config{AllowAnonymous: true, PasswordFile: users(t, "ann")}))
	})
}

// An interloper runs between authentication and CONNACK.
type interloper struct {
	mqtt.HookBase
	do func()
}

func (*interloper) Provides(call byte) bool                           { return call == mqtt.OnSessionEstablish }
func (i *interloper) OnSessionEstablish(*mqtt.Client, packets.Packet) { i.do() }

func TestReloadDuringALogin(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{PasswordFile: users(t, "ann")})
		next := load(t, Config{PasswordFile: users(t, "bob")})
		require.NoError(t, b.server.AddHook(&interloper{do: func() { b.auth.Reload(next) }}, nil))
		c, err := mqtttest.Start(b.dial(), as("ann", "ann"))
		require.NoError(t, err)
		_, err = c.Rest(mqtttest.Patience)
		require.NoError(t, err)
	})
}

func TestChecksRunBesideReloads(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		c := Config{AllowAnonymous: true, ACLFile: file(t, "pattern read $keepwatch/devices/%c\n")}
		b := start(t, k, c)
		b.connect(as("", "a"))
		cl, _ := b.server.Clients.Get("a")
		rules := load(t, c)
		var reloads sync.WaitGroup
		defer reloads.Wait()
		for range 100 {
			reloads.Go(func() { b.auth.Reload(rules) })
			require.True(t, b.auth.OnACLCheck(cl, "$keepwatch/devices/a", false))
			require.False(t, b.auth.OnACLCheck(cl, "$keepwatch/devices/b", false))
		}
	})
}

func TestLoginsAreForgotten(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{AllowAnonymous: true})
		b.visit(as("", "a"), func(*mqtttest.Client) { require.Empty(t, b.auth.logins.all()) })
		b.visit(as("ann", "b"), func(*mqtttest.Client) { require.Len(t, b.auth.logins.all(), 1) })
		require.Empty(t, b.auth.logins.all())
	})
}

func TestClientsThatVanishLeaveNothingBehind(t *testing.T) {
	var table clientTable[login]
	kept := new(mqtt.Client)
	table.put(kept, anonymous)
	for range 20 {
		for range 10 {
			table.put(new(mqtt.Client), anonymous)
		}
		runtime.GC()
	}
	require.Less(t, len(table.values), 50)
	require.Same(t, anonymous, table.get(kept))
}

func TestClosedSocketsAreNotHashedFor(t *testing.T) {
	b := start(t, mochis, Config{PasswordFile: users(t, "ann")})
	_, far := b.pair()
	cl := b.server.NewClient(tls.Server(far, nil), "test", "ann", false)
	require.NoError(t, far.Close())
	_, err := b.auth.admit(b.auth.rules.Load(), cl, new(as("ann", "ann").Packet().Connect))
	require.ErrorIs(t, err, errPassword)
}

func TestDeniedQoS2KeepsTheConnection(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{AllowAnonymous: true, ACLFile: file(t, rootACL)})
		witness, c := b.witness(), b.connect(as("", "a"))
		rec, err := c.Ask(mqtttest.Message("a", "x", 2), packets.Pubrec)
		require.NoError(t, err)
		_, err = c.Ask(mqtttest.Ack(packets.Pubrel, rec.PacketID), packets.Pubcomp)
		require.NoError(t, err)
		require.NoError(t, c.Ping())
		require.Empty(t, b.received(witness))
	})
}

func TestAliasesAreCheckedAsTheirTopics(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{AllowAnonymous: true, ACLFile: file(t, "topic a\n"+rootACL)})
		witness, c := b.witness(), b.connect(hello{ID: "a", Version: 5})
		denied := func(topic string) bool {
			pk := mqtttest.Message(topic, "x", 1)
			pk.Properties.TopicAlias, pk.Properties.TopicAliasFlag = 1, true
			ack, err := c.Ask(pk, packets.Puback)
			require.NoError(t, err)
			return ack.ReasonCode == packets.ErrNotAuthorized.Code
		}
		require.Equal(t, []bool{false, false, true, true, false}, []bool{denied("a"), denied(""), denied("b"), denied(""), denied("a")})
		b.reload(Config{AllowAnonymous: true, ACLFile: file(t, rootACL)})
		require.True(t, denied(""))
		require.Equal(t, []string{"a", "a", "a"}, b.received(witness))
	})
}

func TestSubscriptionsFollowReloads(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{AllowAnonymous: true, ACLFile: file(t, "topic end\ntopic a\n")})
		c := b.connect(as("", "c"))
		for _, filter := range []string{"end", "a", "b"} {
			require.NoError(t, c.Subscribe(filter, 0))
		}
		require.Error(t, b.connect(as("", "mistaken")).Subscribe("a/#/b", 0))
		b.reload(Config{AllowAnonymous: true, ACLFile: file(t, "topic end\ntopic b\n")})
		require.NoError(t, b.server.Publish("a", nil, false, 0))
		require.NoError(t, b.server.Publish("b", nil, false, 0))
		require.Equal(t, []string{"b"}, b.received(c))
	})
}

func TestWillsNeedAValidTopic(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{AllowAnonymous: true})
		require.EqualValues(t, 0x90, answer(t, b.dial(), hello{ID: "a", Version: 5, Will: "a/#"}))
		if older := (hello{ID: "a", Will: "+"}); k == mochis {
			require.EqualValues(t, 5, answer(t, b.dial(), older))
		} else { // closed without CONNACK [MQTT-3.1.4-1]
			_, err := mqtttest.Connect(b.dial(), older)
			require.ErrorIs(t, err, io.EOF)
		}
		witness := b.witness()
		require.NoError(t, witness.Subscribe("$SYS/forged", 0))
		b.visit(hello{ID: "a", Will: "$SYS/forged", WillRetain: true}, func(*mqtttest.Client) {})
		require.Empty(t, b.received(witness))
		require.Empty(t, b.server.Topics.Messages("$SYS/forged"))
	})
}

func TestWillsObeyTheACLInForce(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{AllowAnonymous: true, ACLFile: file(t, "topic will/+\n"+rootACL)})
		witness, nothing := b.witness(), func(*mqtttest.Client) {}
		b.visit(hello{ID: "a", Will: "will/a"}, nothing)
		b.visit(hello{ID: "b", Will: "other", WillRetain: true}, nothing)
		require.Equal(t, []string{"will/a"}, b.received(witness))

		delayed := func(id string, delay uint32) {
			b.visit(hello{
				ID: id, Version: 5, Will: "will/" + id, WillRetain: true, WillDelay: delay,
				Properties: packets.Properties{SessionExpiryInterval: 100, SessionExpiryIntervalFlag: true},
			}, nothing)
		}
		delayed("restarted", 50)
		delayed("barred", 2)
		delayed("last", 3)
		next := Config{AllowAnonymous: true, ACLFile: file(t, "topic will/last\n"+rootACL)}
		b.visit(hello{ID: "c", Will: "will/c"}, func(*mqtttest.Client) { require.Empty(t, b.reload(next)) })
		b.connect(as("", "restarted")) // a clean start would set its will off
		require.Empty(t, topicsUntil(t, witness, "will/last"))
		require.Empty(t, b.server.Topics.Messages("will/barred"))
	})
}

func TestSessionsStayWithTheirUser(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		passwd := users(t, "ann", "bob")
		b := start(t, k, Config{PasswordFile: passwd, ACLFile: file(t, "pattern #\n")})
		resume := func(user, id string) hello {
			h := as(user, id)
			h.Resume = true
			return h
		}
		subscribe := func(c *mqtttest.Client) { require.NoError(t, c.Subscribe("#", 1)) }
		b.visit(resume("ann", "own"), subscribe)
		b.visit(resume("ann", "away"), subscribe)
		subscribe(b.connect(resume("ann", "live")))
		require.NoError(t, b.server.Publish("kept", nil, false, 1))
		require.NoError(t, b.server.Publish("barred", nil, false, 1))

		for _, id := range []string{"away", "live"} {
			c := b.connect(resume("bob", id)) // fails if a message comes before PINGRESP
			require.False(t, c.Connack.SessionPresent)
		}
		b.reload(Config{PasswordFile: passwd, ACLFile: file(t, "pattern #\npattern deny barred\n")})
		c, err := mqtttest.Connect(b.dial(), resume("ann", "own"))
		require.NoError(t, err)
		require.True(t, c.Connack.SessionPresent)
		require.Empty(t, topicsUntil(t, c, "kept"))
		require.Empty(t, b.received(c))
	})
}

func TestIDsStayWithTheirUser(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{PasswordFile: users(t, "a", "a-b"), AllowAnonymous: true, ClientIDPattern: "%u-*"})
		owner := b.connect(as("a-b", "a-b-1"))
		assigned := b.connect(hello{Version: 5, Username: "a", Password: "secret"})
		for _, h := range []hello{as("a", "a-b-1"), as("", "a-b-1"), as("", "a-9"), as("a", "free"), as("", assigned.Connack.Properties.AssignedClientID)} {
			require.EqualValues(t, 2, answer(t, b.dial(), h), "%+v", h)
		}
		b.connect(as("a", "a-1"))
		b.connect(as("", "guest-1"))
		require.NoError(t, owner.Ping())
	})
}

func TestCertificateNames(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{CertificateNames: true, AllowAnonymous: true})
		cert := mqtttest.Certificate("gw")
		userOf := func(id string, check tls.ClientAuthType) string {
			server, client := mqtttest.ServerTLS().Clone(), mqtttest.ClientTLS()
			server.ClientAuth, server.ClientCAs, client.Certificates = check, mqtttest.Trust(cert), []tls.Certificate{cert}
			near, _ := b.open(server)
			connect(t, tls.Client(near, client), as("root", id))
			cl, _ := b.server.Clients.Get(id)
			return string(cl.Properties.Username)
		}
		require.Equal(t, "gw", userOf("verified", tls.RequireAndVerifyClientCert))
		require.Empty(t, userOf("unverified", tls.RequireAnyClientCert))
		require.Empty(t, userOf("none", tls.NoClientCert))
		require.Equal(t, map[string]error{"verified": errCertificate}, b.reload(Config{AllowAnonymous: true}))
	})
}

func TestAnAssignedIDDoesNotOpenAnOfflineSession(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{PasswordFile: users(t, "a"), AllowAnonymous: true, ClientIDPattern: "%u-*"})
		lasting := packets.Properties{SessionExpiryInterval: 100, SessionExpiryIntervalFlag: true}
		var id string
		b.visit(hello{Version: 5, Username: "a", Password: "secret", Properties: lasting}, func(c *mqtttest.Client) {
			id = c.Connack.Properties.AssignedClientID
			require.NoError(t, c.Subscribe("private", 1))
		})
		require.NoError(t, b.server.Publish("private", nil, false, 1))

		c, err := mqtttest.Connect(b.dial(), hello{ID: id, Resume: true})
		require.False(t, c.Connack.SessionPresent)
		if k == mochis {
			require.EqualValues(t, 2, c.Connack.ReasonCode)
			return
		}
		require.NoError(t, err)
		require.NoError(t, c.Ping()) // fails if a message comes first
	})
}

func TestPacketsAreSeenOnlyForMochisListeners(t *testing.T) {
	onBoth(t, func(t *testing.T, k kind) {
		b := start(t, k, Config{AllowAnonymous: true, ACLFile: file(t, rootACL)})
		b.connect(as("", "a"))
		require.Equal(t, k == mochis, b.auth.Provides(mqtt.OnPacketRead))
	})
}

// mochi's own listeners refuse an empty password before any hook sees it.
func TestEmptyPassword(t *testing.T) {
	b := start(t, ours, Config{PasswordFile: file(t, entry("empty", "", 101)+entry("ann", "secret", 101))})
	for user, want := range map[string]byte{"empty": 0, "ann": 5} {
		pk := hello{ID: user, Username: user}.Packet()
		pk.Connect.PasswordFlag = true
		var connect bytes.Buffer
		require.NoError(t, pk.ConnectEncode(&connect))
		conn, ack := b.dial(), make([]byte, 4)
		_, err := connect.WriteTo(conn)
		require.NoError(t, err)
		_, err = io.ReadFull(conn, ack)
		require.NoError(t, err)
		require.Equal(t, []byte{0x20, 2, 0, want}, ack, user)
	}
}
