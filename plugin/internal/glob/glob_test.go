package glob

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "1000")
	m.Run()
}

func TestAgreesWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		patterns := rapid.SliceOf(rapid.StringMatching(`[ab*]{1,6}`)).Draw(t, "patterns")
		name := rapid.StringMatching(`[ab]{0,6}`).Draw(t, "name")
		candidates := slices.Collect(NewIndex(patterns).Candidates(name))
		for i, pattern := range patterns {
			want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(name)
			require.Equal(t, want, Match(pattern, name), pattern)
			if want {
				require.Contains(t, candidates, i)
			}
		}
	})
}

func TestManyPatternsGiveFewCandidates(t *testing.T) {
	for _, form := range []string{"site-%04d/*", "*/meter-%04d", "site-*-%04d", "*-%04d/*"} {
		var patterns []string
		for i := range 10_000 {
			patterns = append(patterns, fmt.Sprintf(form, i))
		}
		require.Equal(t, []int{42}, slices.Collect(NewIndex(patterns).Candidates("site-0042/meter-0042")), form)
	}
}
