package throttle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
)

func TestEachKindIsAllowedOnceAPeriod(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		var throttle Throttle
		expect := func(kind string, period time.Duration, wantSkipped int, want bool) {
			t.Helper()
			skipped, ok := throttle.Allow(kind, period)
			assert.Equal(t, want, ok)
			assert.Equal(t, wantSkipped, skipped)
		}
		expect("a", time.Minute, 0, true)
		expect("a", time.Minute, 0, false)
		expect("b", time.Minute, 0, true)
		time.Sleep(time.Minute - 1)
		expect("a", time.Minute, 0, false)
		time.Sleep(time.Nanosecond)
		expect("a", time.Minute, 2, true)
		expect("a", 0, 0, true)
	})
}
