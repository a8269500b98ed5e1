package plugin

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/inventory"
	"github.com/keepwatch/keepwatch/storage"
)

func TestForgetAllTakesWhatMeetsTheWholeSelection(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		s := withPresence(Rule{ClientID: "a*", Group: "a"})
		s.Store = openStore(t)
		b := newBroker(t, s)
		disconnect(t, b.connect(hello{ID: "a-old"}))
		disconnect(t, b.connect(hello{ID: "b#old"}))
		b.connect(hello{ID: "a-connected"})
		time.Sleep(time.Minute)
		disconnect(t, b.connect(hello{ID: "a-new"}))
		time.Sleep(time.Second)

		for selection, want := range map[Selection]ForgetResult{
			{Pattern: "*old"}:                    {Forgotten: []string{"a-old", "b#old"}},
			{Pattern: `b\#*`}:                    {Forgotten: []string{"b#old"}},
			{Group: "a"}:                         {Forgotten: []string{"a-new", "a-old"}, Connected: 1},
			{Group: "a", OlderThan: time.Minute}: {Forgotten: []string{"a-old"}},
			{Group: "none"}:                      {},
		} {
			selection.DryRun = true
			got, err := b.ForgetAll(t.Context(), selection)
			require.NoError(t, err)
			assert.Equal(t, want, got, "%v", selection)
		}
		for _, bad := range []Selection{{}, {Pattern: "a/#"}, {OlderThan: -1}} {
			_, err := b.ForgetAll(t.Context(), bad)
			assert.Error(t, err)
		}
		assert.Len(t, b.Devices(), 4)

		_, err := b.As(Actor{Name: "ana"}).ForgetAll(t.Context(), Selection{Pattern: "a-*", OlderThan: time.Minute})
		require.NoError(t, err)
		assert.Equal(t, []string{"a-connected", "a-new", "b#old"}, b.deviceIDs())
		b.stop()
		actions := rows(t, s.Store.Actions(t.Context(), storage.ActionQuery{Actor: "ana"}))
		require.Len(t, actions, 1)
		assert.Equal(t, "a-old", actions[0].Target)
		assert.Equal(t, `one of those matching "a-*", not heard for 60 s`, actions[0].Detail)
	})
}

func TestPatternThatIsAnIDTakesOnlyThatDevice(t *testing.T) {
	inBubble(t, withPresence(), func(t *testing.T, b *broker) {
		disconnect(t, b.connect(hello{ID: "a*b"}))
		disconnect(t, b.connect(hello{ID: "a-b"}))
		time.Sleep(time.Second)
		got, err := b.ForgetAll(t.Context(), Selection{Pattern: "a*b"})
		require.NoError(t, err)
		assert.Equal(t, []string{"a*b"}, got.Forgotten)
	})
}

func TestChildrenAreForgottenWithTheirGateway(t *testing.T) {
	listed, err := inventory.Read(strings.NewReader("client_id\ngw/listed\n"))
	require.NoError(t, err)
	for _, pattern := range []string{"gw", "gw*"} {
		onFakeClock(t, func(t *testing.T) {
			s := withAudit(t, zigbee)
			s.Inventory = listed
			b := newBroker(t, s)
			gw := b.connect(hello{ID: "gw"})
			relay(t, gw, "b", "a", "listed")
			disconnect(t, gw)
			time.Sleep(time.Second)
			for _, dryRun := range []bool{true, false} {
				got, err := b.ForgetAll(t.Context(), Selection{Pattern: pattern, DryRun: dryRun})
				require.NoError(t, err)
				assert.Equal(t, []string{"gw", "gw/a", "gw/b"}, got.Forgotten)
			}
			assert.Equal(t, []string{"gw/listed"}, b.deviceIDs())
			b.stop()
			assert.Len(t, rows(t, s.Store.Actions(t.Context(), storage.ActionQuery{})), 3)
		})
	}
}
