package listener

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
)

func TestCloseEndsMuteAndStuckPeersAndTellsTheRest(t *testing.T) {
	for _, name := range []string{"alone", "hook stopped first", "hook not stopped first"} {
		t.Run(name, func(t *testing.T) {
			var s setup
			reasons := make(chan storage.EndReason, 100)
			if name != "alone" {
				s.watch = &plugin.Options{OnEvent: func(e plugin.Event) {
					if e, ok := e.(plugin.Ended); ok {
						reasons <- e.EndReason
					}
				}}
			}
			b := start(t, s)
			var modern, old []*mqtttest.Client
			for _, scheme := range schemes {
				b.mute(scheme)
				require.NoError(t, b.connect(scheme, mqtttest.Hello{ID: "stuck" + scheme, Version: 5}).Subscribe("flood", 0))
				modern = append(modern, b.connect(scheme, mqtttest.Hello{ID: "5" + scheme, Version: 5}))
				old = append(old, b.connect(scheme, mqtttest.Hello{ID: "4" + scheme}))
			}
			for range 12 {
				require.NoError(t, old[0].Send(mqtttest.Message("flood", strings.Repeat("x", 1<<20), 0)))
			}
			for _, c := range append(modern, old...) {
				require.NoError(t, c.Ping())
			}

			if name == "hook not stopped first" {
				b.server.Listeners.CloseAll(nil)
			}
			b.stop()
			b.awaitSockets(0)
			for _, c := range modern {
				bye, err := c.Expect(packets.Disconnect)
				require.NoError(t, err)
				assert.Equal(t, packets.ErrServerShuttingDown.Code, bye.ReasonCode)
				assert.Empty(t, requireClosed(t, c))
			}
			for _, c := range old {
				assert.Empty(t, requireClosed(t, c))
			}
			if s.watch != nil {
				require.Len(t, reasons, 3*len(schemes))
				for range len(reasons) {
					assert.Equal(t, storage.EndShutdown, <-reasons)
				}
			}
		})
	}
}

func TestCloseUnderChurn(t *testing.T) {
	for round := range 10 {
		var s setup
		if round%2 == 0 {
			s.watch = &plugin.Options{}
		}
		b := start(t, s)
		var busy, done sync.WaitGroup
		for _, scheme := range schemes {
			busy.Add(1)
			done.Go(func() {
				underWay := sync.OnceFunc(busy.Done)
				defer underWay()
				for n := 0; ; n++ {
					conn, err := mqtttest.Dial(b.url(scheme))
					if err != nil {
						return
					}
					_, err = mqtttest.Connect(conn, mqtttest.Hello{ID: fmt.Sprint(scheme, n), Version: 5})
					conn.Close()
					if err != nil {
						return
					}
					if n == 3 {
						underWay()
					}
				}
			})
		}
		busy.Wait()
		b.stop()
		done.Wait()
		b.awaitSockets(0)
		assert.Equal(t, 1, b.server.Clients.Len(), "only the inline client")
	}
}
