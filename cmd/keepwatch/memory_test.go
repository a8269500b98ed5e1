package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCollectorIsPacedByWhatIsLive(t *testing.T) {
	steady := func(liveMiB uint64) uint64 {
		m := memory{live: liveMiB << 20, goroutines: 100}
		return gcPercent(m, m, burstSeconds)
	}
	assert.EqualValues(t, 400, steady(0))
	assert.EqualValues(t, 100, steady(16))
	assert.EqualValues(t, garbagePercent, steady(1000))
	assert.EqualValues(t, 200, gcPercent(memory{goroutines: 100}, memory{live: 1 << 30, goroutines: 200}, 0))
	assert.EqualValues(t, 200, gcPercent(memory{}, memory{live: 1 << 30}, burstSeconds+1))
	assert.Positive(t, readMemory().held)
}
