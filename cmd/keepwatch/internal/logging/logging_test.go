package logging

import (
	"strings"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/internal/testing/fakeclock"
)

func TestLogHoldsNoPacketsAndCountsRepeats(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := New(&out, config.Log{Level: "warn"})
		log.Info("routine")
		for range 1000 {
			log.With("client", "a").Warn("bad packet", "pk", packets.Packet{TopicName: "secret"})
		}
		log.Error("bad will", "will", mqtt.Will{TopicName: "secret"})
		time.Sleep(quietPeriod)
		log.Warn("bad packet")

		assert.Regexp(t, `^\S+ level=WARN msg="bad packet" client=a
\S+ level=ERROR msg="bad will"
\S+ level=WARN msg="bad packet" skipped=999
$`, out.String())
	})
}
