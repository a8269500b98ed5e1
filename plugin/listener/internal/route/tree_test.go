package route

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/internal/topic"
)

func names(levels ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(levels), 1, 4), func(l []string) string { return strings.Join(l, "/") }).
		Filter(topic.ValidFilter)
}

var (
	topics  = names("a", "b", "", "$s")
	filters = names("a", "b", "", "$s", "+", "#")
)

// check holds a tree against trying every key in turn.
func check(t *rapid.T, keys, queries *rapid.Generator[string], find func(*Tree[string], []string, string) []string, match func(key, query string) bool) {
	var tree Tree[string]
	kept := map[string]bool{}
	t.Repeat(map[string]func(*rapid.T){
		"set": func(t *rapid.T) {
			key := keys.Draw(t, "key")
			tree.Set(key, key)
			kept[key] = true
		},
		"delete": func(t *rapid.T) {
			key := keys.Draw(t, "key")
			require.Equal(t, kept[key], tree.Get(key) == key)
			tree.Delete(key)
			delete(kept, key)
		},
		"find": func(t *rapid.T) {
			query := queries.Draw(t, "query")
			want := slices.DeleteFunc(slices.Collect(maps.Keys(kept)), func(key string) bool { return !match(key, query) })
			require.ElementsMatch(t, want, find(&tree, nil, query))
		},
	})
	for key := range kept {
		tree.Delete(key)
	}
	require.Zero(t, tree, "nodes are left")
}

func TestFiltersThatMatchATopic(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { check(t, filters, topics, (*Tree[string]).AppendFilters, topic.Match) })
}

func TestTopicsThatMatchAFilter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		check(t, topics, filters, (*Tree[string]).AppendTopics, func(name, filter string) bool { return topic.Match(filter, name) })
	})
}
