package outage_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/internal/outage"
)

func drawSilences(t *rapid.T, firstSession, from int64) (all []outage.Silence) {
	for i := range rapid.Int64Range(0, 30).Draw(t, "silences") {
		heard := from + rapid.Int64Range(0, 100).Draw(t, "heard")*1000
		all = append(all, outage.Silence{
			Session: firstSession + i, ClientID: fmt.Sprint(rapid.IntRange(0, 9).Draw(t, "device")),
			Place: outage.PlaceOf(rapid.SampledFrom([]string{"", "site"}).Draw(t, "group"), "10.0.0.1:1883"),
			Heard: heard, Noticed: heard + rapid.Int64Range(0, 20).Draw(t, "limit")*1000, Closed: rapid.Bool().Draw(t, "closed"),
		})
	}
	return all
}

func TestOneInstantExplainsAnOutage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		used := map[int64]bool{}
		for _, o := range outage.Find(drawSilences(t, 1, 0), outage.MinDevices) {
			devices := map[string]bool{}
			for _, x := range o {
				require.False(t, used[x.Session], "a silence is in one outage")
				require.Equal(t, o[0].Place, x.Place)
				require.LessOrEqual(t, x.Earliest(), o[0].Noticed+outage.Jitter)
				used[x.Session], devices[x.ClientID] = true, true
			}
			require.GreaterOrEqual(t, len(devices), outage.MinDevices)
		}
	})
}

func TestNeitherOrderNorDistantSilencesChangeAnOutage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		early, late := drawSilences(t, 1, 0), drawSilences(t, 100, 1_000_000)
		mixed := rapid.Permutation(slices.Concat(early, late)).Draw(t, "order")
		require.ElementsMatch(t, append(outage.Find(early, 3), outage.Find(late, 3)...), outage.Find(mixed, 3))
	})
}
