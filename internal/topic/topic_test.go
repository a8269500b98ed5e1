package topic

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMatch(t *testing.T) {
	for filter, topics := range map[string]struct{ yes, no []string }{
		"a/b":   {[]string{"a/b"}, []string{"a", "a/b/", "a/B", "a/bc"}},
		"a/#":   {[]string{"a", "a/", "a/b/c"}, []string{"ab", "b/a"}},
		"a/+":   {[]string{"a/", "a/b"}, []string{"a", "a/b/c"}},
		"+/+/#": {[]string{"/", "a/b", "a/b/c"}, []string{"a", "$a/b"}},
		"#":     {[]string{"a", "/", "a/$b"}, []string{"$SYS/a"}},
		"$a/#":  {[]string{"$a/b"}, []string{"a/b"}},
	} {
		require.True(t, ValidFilter(filter), filter)
		for _, topic := range topics.yes {
			assert.True(t, Match(filter, topic), "%s, %s", filter, topic)
		}
		for _, topic := range topics.no {
			assert.False(t, Match(filter, topic), "%s, %s", filter, topic)
		}
	}
	for _, filter := range []string{"", "a#", "#/a", "a/+b", "a\x00"} {
		assert.False(t, ValidFilter(filter), "%q", filter)
	}
}

func TestEscape(t *testing.T) {
	assert.Equal(t, "a%2Fb%2B%23%25 é%0A%C2%85%EF%BF%BF", Escape("a/b+#% é\n\u0085\uffff"))
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.String().Draw(t, "name")
		level := Escape(name)
		require.False(t, strings.ContainsAny(level, "/+#\x00\n"))
		back, err := url.PathUnescape(level)
		require.NoError(t, err)
		require.Equal(t, name, back)
	})
}
