package persist

import (
	"testing"
	"time"

	stored "github.com/mochi-mqtt/server/v2/hooks/storage"
	"github.com/stretchr/testify/require"
)

func TestFiltersThatMQTTForbidsAreNotMigrated(t *testing.T) {
	old := boltState{clients: []stored.Client{{ID: "c", ProtocolVersion: 4}}}
	for _, filter := range []string{"a/b+", "a/b#", "$share/g/", "a/+"} {
		old.subscriptions = append(old.subscriptions, stored.Subscription{Client: "c", Filter: filter})
	}
	changes, err := old.convert(time.Now())
	require.NoError(t, err)
	require.Len(t, changes.Subscriptions, 1)
	for key := range changes.Subscriptions {
		require.Equal(t, "a/+", key.Filter)
	}
}
