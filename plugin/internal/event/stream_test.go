package event

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBlockedSubscriberMissesEventsPastTheBound(t *testing.T) {
	stream := NewStream(nil, slog.New(slog.DiscardHandler))
	release, got := make(chan struct{}), 0
	sub := stream.Subscribe(func(Event) { <-release; got++ })
	for range maxUndelivered + 7 {
		stream.Emit(Stalled{})
	}
	stream.Unsubscribe(sub)
	stream.Emit(Stalled{})
	close(release)
	<-sub.Done()
	assert.Equal(t, maxUndelivered, got)
	assert.EqualValues(t, 7, stream.Missed())
}
