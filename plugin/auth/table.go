package auth

import (
	"maps"
	"sync"
	"weak"

	mqtt "github.com/mochi-mqtt/server/v2"
)

// A clientTable keeps a value for each of some clients, and keeps no client
// alive: no hook is told of one that is turned away after OnConnect. What such
// clients leave behind is swept out whenever the table has doubled. The zero
// value is ready, and safe for concurrent use.
type clientTable[T any] struct {
	mu      sync.Mutex
	values  map[weak.Pointer[mqtt.Client]]*T
	sweepAt int
}

func (t *clientTable[T]) put(cl *mqtt.Client, value *T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.values == nil {
		t.values = make(map[weak.Pointer[mqtt.Client]]*T)
	}
	if len(t.values) >= t.sweepAt {
		maps.DeleteFunc(t.values, func(ref weak.Pointer[mqtt.Client], _ *T) bool { return ref.Value() == nil })
		t.sweepAt = 2 * len(t.values)
	}
	t.values[weak.Make(cl)] = value
}

// get returns nil if the client has no value.
func (t *clientTable[T]) get(cl *mqtt.Client) *T {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.values[weak.Make(cl)]
}

func (t *clientTable[T]) delete(cl *mqtt.Client) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.values, weak.Make(cl))
}

// all returns a copy of the table.
func (t *clientTable[T]) all() map[*mqtt.Client]*T {
	t.mu.Lock()
	defer t.mu.Unlock()
	live := make(map[*mqtt.Client]*T)
	for ref, value := range t.values {
		if cl := ref.Value(); cl != nil {
			live[cl] = value
		}
	}
	return live
}
