package persist

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

// BenchmarkQueue commits a batch of deliveries, and with it the end of the batch before.
func BenchmarkQueue(b *testing.B) {
	const batch = 131
	f, _ := reopen(b, filepath.Join(b.TempDir(), "state.db"))
	defer f.close()
	payload := make([]byte, 83)
	for id := int64(1); b.Loop(); {
		var c durable.Changes
		for range batch {
			c.Messages.Insert(id, &durable.Message{ID: id, Topic: fmt.Sprint("meters/", id%37), Origin: "meter", Payload: payload})
			c.Deliveries.Insert(id+1, &durable.Delivery{ID: id + 1, Message: id, Session: id % 37, PacketID: uint16(id)})
			c.Messages.Delete(id - 2*batch)
			c.Deliveries.Delete(id + 1 - 2*batch)
			id += 2
		}
		require.NoError(b, f.write(&c))
	}
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*batch), "µs/delivery")
}
