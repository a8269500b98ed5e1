package listener

import (
	"testing"
	"testing/synctest"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// An interrupter runs a function once, after a subscriber's first retained message.
type interrupter struct {
	mqtt.HookBase
	run func()
}

func (*interrupter) Provides(call byte) bool { return call == mqtt.OnRetainPublished }

func (h *interrupter) OnRetainPublished(*mqtt.Client, packets.Packet) {
	if run := h.run; run != nil {
		h.run = nil
		run()
	}
}

func TestRetainedMessagesComeBeforeWhatIsPublishedMeanwhile(t *testing.T) {
	for _, crash := range []bool{false, true} {
		busy := new(interrupter)
		(&bubble{disk: new(disk), hooks: []mqtt.Hook{busy}}).run(t, func(t *testing.T, b *bubble) {
			inject := func(topic, payload string, retain bool) {
				go func() { assert.NoError(t, b.server.Publish(topic, []byte(payload), retain, 1)) }()
				synctest.Wait() // for it to be queued, though not for the disk
			}
			for _, topic := range []string{"a/1", "a/2", "a/3", "b/1"} {
				inject(topic, topic, true)
			}
			paused, resume := make(chan struct{}), make(chan struct{})
			busy.run = func() { close(paused); <-resume }

			sub := b.connect(hello{ID: "sub", Resume: true})
			pk := mqtttest.Subscription("a/#", 1)
			pk.Filters = append(pk.Filters, packets.Subscription{Filter: "b/#", Qos: 1})
			require.NoError(t, sub.Send(pk))
			<-paused
			inject("a/2", "live", false)
			inject("a/3", "replaced", true)
			inject("b/2", "new", true)
			close(resume)
			b.commit()
			_, err := sub.Expect(packets.Suback)
			require.NoError(t, err)

			if crash {
				b.crash()
				sub = b.connect(hello{ID: "sub", Resume: true})
			}
			assert.Equal(t, []string{"a/1", "a/2", "a/3", "b/1", "live", "replaced", "new"}, drain(t, sub))
		})
	}
}

func TestOneSubscribeGetsNoMoreRetainedMessagesThanItsQueueTakes(t *testing.T) {
	inBubble(t, Limits{MaxQueuedMessages: 10}, func(t *testing.T, b *bubble) {
		pub := b.connect(hello{ID: "pub"})
		for _, n := range numbers(0, 100) {
			publish(t, pub, retained("t/"+n, n, 1))
		}
		sub := b.connect(hello{ID: "sub"})
		pk := mqtttest.Subscription("#", 0)
		for _, filter := range []string{"t/#", "t/+", "+/+"} {
			pk.Filters = append(pk.Filters, packets.Subscription{Filter: filter})
		}
		_, err := sub.Ask(pk, packets.Suback)
		require.NoError(t, err)
		assert.Len(t, drain(t, sub), 10+2*100)
		assert.EqualValues(t, 190, b.dropped())
	})
}
