package storage_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

func TestWhyKnowsAForgottenDeviceForAsLongAsUptimeDoes(t *testing.T) {
	s, ctx := newStory(t), t.Context()
	s.stay("other", "0", "", "")
	x := s.stay("gone", "0", "1h", storage.EndConnectionLost)
	s.flush()
	s.run.MembershipChanged(storage.MembershipChange{ClientID: "gone", Seq: x.ID + 1, SessionID: x.ID, At: at("5h"), Old: storage.Membership{InFleet: true}})
	s.run.DeviceForgotten("gone", x.ID, x.ID+1)
	s.flush()

	require.EqualValues(t, 1, must(s.Prune(ctx, at("2h"), nil)).Sessions)
	assert.Equal(t, analysis.PhaseDown, must(s.WhyAt(ctx, "gone", at("3h"))).Then.Phase)
	assert.Equal(t, []string{
		"gone has been offline since 2000-01-01 01:00:00 UTC.",
		"It was last heard at 2000-01-01 01:00:00.",
		"Its connection was closed or reset at 2000-01-01 01:00:00, without a DISCONNECT.",
	}, must(s.Why(ctx, "gone")).Sentences(time.UTC)[:3])

	must(s.Prune(ctx, at("6h"), nil))
	assert.ErrorIs(t, errOf(s.Why(ctx, "gone")), storage.ErrUnknownDevice)
}
