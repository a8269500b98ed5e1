package storage_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

const columnTime = "2006-01-02 15:04:05.000"

var (
	ofAll = storage.MuteTarget{All: true}
	ofGW  = storage.MuteTarget{ClientID: "gw"}
)

// mute records a mute through the run, and then dates it.
func (s *story) mute(target storage.MuteTarget, from, until string) {
	m := must(s.run.Mute(s.t.Context(), storage.MuteRequest{MuteTarget: target, For: time.Hour, Reason: "new roof"}, false, "token:ana"))
	s.exec(`UPDATE mutes SET starts_at = $1, ends_at = $2 WHERE id = $3`, at(from).Format(columnTime), at(until).Format(columnTime), m.ID)
}

func TestMutesThatAreRefused(t *testing.T) {
	s, now, day := newStory(t), time.Now(), 24*time.Hour
	for want, q := range map[string]storage.MuteRequest{
		"name a device or a group":    {For: day},
		"name only one":               {MuteTarget: storage.MuteTarget{ClientID: "gw", All: true}, For: day},
		"either a length or an end":   {MuteTarget: ofGW},
		"needs either":                {MuteTarget: ofGW, For: day, Until: now.Add(day)},
		"cannot begin in the past":    {MuteTarget: ofGW, From: now.Add(-time.Minute), For: day},
		"must end after it begins":    {MuteTarget: ofGW, Until: now.Add(-time.Second)},
		"must end after":              {MuteTarget: ofGW, For: -time.Hour},
		"must begin within 366d":      {MuteTarget: ofGW, From: now.Add(367 * day), For: day},
		"can last at most 366d":       {MuteTarget: ofGW, Until: now.AddDate(5000, 0, 0)},
		"can be muted for at most 7d": {MuteTarget: ofAll, For: 7*day + time.Second},
		"at most 200":                 {MuteTarget: ofGW, For: day, Reason: strings.Repeat("x", 201)},
		"without a NUL":               {MuteTarget: ofGW, For: day, Reason: "a\x00"},
	} {
		_, err := s.run.Mute(t.Context(), q, false, "ana")
		assert.ErrorIs(t, err, storage.ErrBadMute, want)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, must(s.run.OpenMutes(t.Context())))

	s.exec(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < `+fmt.Sprint(storage.MaxOpenMutes)+`)
		INSERT INTO mutes SELECT i, 'gw', FALSE, NULL, $1, $2, '', $1, 'ana', NULL FROM n`, now.UTC().Format(columnTime), now.UTC().Add(day).Format(columnTime))
	assert.ErrorIs(t, errOf(s.run.Mute(t.Context(), storage.MuteRequest{MuteTarget: ofAll, For: day}, false, "ana")), storage.ErrTooManyMutes)
}

func TestUnmuteLeavesThePastAlone(t *testing.T) {
	s, ctx, every := newStory(t), t.Context(), func(storage.Mute) bool { return true }
	s.mute(ofGW, "0", "1h")
	before := s.run.Now().Truncate(time.Millisecond)
	active := must(s.run.Mute(ctx, storage.MuteRequest{MuteTarget: ofGW, From: before.Add(-time.Millisecond), For: time.Hour}, false, "ana"))
	assert.Equal(t, active.CreatedAt, active.From, "a start that has just passed is now")
	later := must(s.run.Mute(ctx, storage.MuteRequest{MuteTarget: ofAll, From: before.Add(time.Hour), For: time.Hour}, false, "ana"))
	assert.Equal(t, []storage.Mute{active, later}, must(s.run.OpenMutes(ctx)))

	ended := must(s.run.Unmute(ctx, every, "bo"))
	require.Len(t, ended, 2)
	assert.Equal(t, active.From, ended[0].From)
	assert.WithinRange(t, ended[0].Until, before, s.run.Now())
	assert.Equal(t, ended[1].From, ended[1].Until, "it never began")
	assert.ErrorIs(t, errOf(s.run.Unmute(ctx, every, "bo")), storage.ErrNotMuted)

	var kept []storage.Mute
	for m, err := range s.Mutes(ctx, storage.MuteQuery{}) {
		require.NoError(t, err)
		kept = append(kept, m)
	}
	require.Len(t, kept, 3)
	assert.Equal(t, []storage.Mute{ended[1], ended[0]}, kept[:2])
	assert.Equal(t, at("1h"), kept[2].Until)
	assert.Empty(t, kept[2].UnmutedBy)

	assert.EqualValues(t, 2, must(s.Prune(ctx, time.Now().Add(time.Minute), nil)).Others, "the last stays, so that no id is used again")
}

func TestMutedTimeIsApart(t *testing.T) {
	s, w := newStory(t), between("0", "10h")
	s.groups["fixed"], s.groups["flaky"], s.groups["dead"] = "north", "north", "north"
	s.stay("fixed", "0", "2h10m", storage.EndConnectionLost)
	s.stay("fixed", "3h50m", "", "")
	s.stay("dead", "0", "1h", storage.EndConnectionLost)
	s.stay("flaky", "0", "1h", storage.EndConnectionLost)
	s.stay("flaky", "2h30m", "3h", storage.EndConnectionLost)
	s.stay("boxed", "-2h", "-1h", storage.EndConnectionLost)
	s.stay("other", "0", "", "")
	s.run.Stalled(storage.Stall{EndedAt: at("3h30m"), Duration: span("30m")})
	s.mute(storage.MuteTarget{Group: "north"}, "2h", "4h")
	s.mute(storage.MuteTarget{ClientID: "dead"}, "3h", "5h")
	s.mute(storage.MuteTarget{ClientID: "boxed"}, "-1h", "11h")
	s.mute(ofAll, "9h", "9h") // cancelled
	s.flush()

	fleet := must(s.FleetUptime(t.Context(), analysis.FleetQuery{Window: w}))
	var got []string
	for _, u := range fleet.Worst {
		got = append(got, fmt.Sprint(u.ClientID, " up ", u.Up, " down ", u.Down, " muted ", u.Muted, " outages ", u.Outages))
		assert.Equal(t, span("30m"), u.BrokerDown)
		assert.Zero(t, u.Unobserved)
	}
	assert.Equal(t, []string{
		"flaky up 1h0m0s down 7h0m0s muted 1h30m0s outages 2", // it was back during the mute
		"dead up 1h0m0s down 6h0m0s muted 2h30m0s outages 1",
		"fixed up 8h0m0s down 0s muted 1h30m0s outages 0",
		"other up 9h30m0s down 0s muted 0s outages 0",
		"boxed up 0s down 0s muted 9h30m0s outages 0",
	}, got)
	assert.Equal(t, span("5h30m").Milliseconds(), fleet.Groups[0].MutedMs)
	assert.Equal(t, span("15h").Milliseconds(), fleet.Total.MutedMs)
	assert.Equal(t, []analysis.Span{
		{Phase: analysis.PhaseUp, From: at("0"), To: at("2h")},
		{Phase: analysis.PhaseMuted, From: at("2h"), To: at("3h")},
		{Phase: analysis.PhaseBrokerDown, From: at("3h"), To: at("3h30m")},
		{Phase: analysis.PhaseMuted, From: at("3h30m"), To: at("4h")},
		{Phase: analysis.PhaseUp, From: at("4h"), To: at("10h")},
	}, must(s.Timelines(t.Context(), []string{"fixed"}, w))[0].Spans)

	then := must(s.WhyAt(t.Context(), "fixed", at("2h30m")))
	assert.Equal(t, analysis.PhaseDown, then.Then.Phase, "why says what it was doing")
	assert.Contains(t, then.Sentences(time.UTC),
		"It was muted, with group north, until "+at("4h").Format(time.DateTime)+`, by token:ana: "new roof".`)
	assert.Empty(t, must(s.WhyAt(t.Context(), "fixed", at("4h"))).Mutes)
}

// The oracle paints a timeline without mutes, a quarter of an hour at a time.
func TestAMuteOnlyPaintsOverItsOwnTime(t *testing.T) {
	s, w, ids := tenHours(t), between("0", "10h"), []string{"gone", "shaky", "sleeper", "slow", "late", "steady"}
	plain := must(s.Timelines(t.Context(), ids, w))
	phaseAt := func(line analysis.Timeline, at time.Time) (p analysis.Phase) {
		for _, span := range line.Spans {
			if !span.From.After(at) {
				p = span.Phase
			}
		}
		return p
	}
	type stretch struct {
		target      storage.MuteTarget
		from, until int
	}
	targets := rapid.SampledFrom([]storage.MuteTarget{ofAll, {Group: "site-a"}, {ClientID: "shaky"}, {ClientID: "sleeper"}, {ClientID: "late"}})
	stretches := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) stretch {
		from := rapid.IntRange(-4, 40).Draw(t, "from")
		return stretch{targets.Draw(t, "target"), from, from + rapid.IntRange(0, 16).Draw(t, "length")}
	}), 1, 4)
	for seed := range 15 {
		mutes := stretches.Example(seed)
		s.exec(`DELETE FROM mutes`)
		for _, m := range mutes {
			s.mute(m.target, fmt.Sprint(15*m.from, "m"), fmt.Sprint(15*m.until, "m"))
		}
		for n, line := range must(s.Timelines(t.Context(), ids, w)) {
			for quarter := range 40 {
				moment := at(fmt.Sprint(15*quarter, "m"))
				want := phaseAt(plain[n], moment)
				for _, m := range mutes {
					covers := m.target.All || m.target.ClientID == ids[n] || m.target.Group != "" && m.target.Group == s.groups[ids[n]]
					if covers && m.from <= quarter && quarter < m.until && want != analysis.PhaseUnobserved && want != analysis.PhaseBrokerDown {
						want = analysis.PhaseMuted
					}
				}
				require.Equal(t, want, phaseAt(line, moment), "%s in quarter %d under %v", ids[n], quarter, mutes)
			}
		}
	}
}

func TestOnlyAGatewaysMuteCoversLongerIDs(t *testing.T) {
	index := storage.IndexMutes([]storage.Mute{{MuteTarget: ofGW, Children: true}, {MuteTarget: storage.MuteTarget{ClientID: "plain"}}})
	for id, want := range map[string]int{"gw": 1, "gw/lamp": 1, "gw/a/b": 1, "gw2/lamp": 0, "g": 0, "": 0, "plain": 1, "plain/1": 0} {
		assert.Len(t, index.Covering(id, "north"), want, id)
	}
}
