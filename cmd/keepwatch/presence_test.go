//go:build unix

package main

import (
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

func TestPresenceFollowsTheACLAndReloadedRules(t *testing.T) {
	t.Parallel()
	const config = "listeners: [{address: 127.0.0.1:0}]\nauth: {acl_file: acl}\nrules:\n- {client_id: watcher, ignore: true}\n"
	site := newSite(t, config)
	site.write("acl", "topic read $keepwatch/devices/meter\n")
	s := site.start()
	watcher := s.join(t, mqtttest.Hello{ID: "watcher"})
	require.NoError(t, watcher.Subscribe("$keepwatch/devices/#", 0))
	seen := map[string]bool{}
	expect := func(want string) {
		for { // a reload may repeat the snapshot
			pk, err := watcher.Expect(packets.Publish)
			require.NoError(t, err)
			if text := string(pk.Payload); !seen[text] {
				seen[text] = true
				assert.Contains(t, text, want)
				return
			}
		}
	}
	s.join(t, mqtttest.Hello{ID: "secret"})
	s.join(t, mqtttest.Hello{ID: "meter"})
	expect(`"client_id":"meter","state":"online"`)

	site.write("k.yaml", config+"- {client_id: meter, topic: a}")
	assert.Contains(t, s.reload(t), "k.yaml:5: rules[1]")
	site.write("k.yaml", config+"- {client_id: meter, publish_every: 50ms}")
	assert.Contains(t, s.reload(t), "reloaded")
	expect(`"client_id":"meter","state":"stale"`)
	s.awaitMetric(t, `keepwatch_devices{state="stale"} 1`)
	s.awaitMetric(t, `keepwatch_devices{state="online"} 1`)

	site.write("acl", "topic read $keepwatch/devices/#\n")
	assert.Contains(t, s.reload(t), "reloaded")
	expect(`"client_id":"secret","state":"online"`)
}
