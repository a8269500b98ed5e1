package presence

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/internal/rules"
)

func FuzzChildName(f *testing.F) {
	for _, seed := range [][2]string{{"z/+", "z/a"}, {"+/up", "/up"}, {"z/+/x/+/#", "z/a/x/b"}, {"z/+/#", "z/a/b/c"}, {"z/+/+", "z/a"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, filter, name string) {
		if !topic.ValidFilter(filter) || !strings.Contains(filter, "+") {
			t.Skip()
		}
		child, ok := rules.ChildName(filter, name)
		require.Equal(t, topic.Match(filter, name), ok)
		if ok {
			first, last := strings.Count(filter[:strings.Index(filter, "+")], "/"), strings.Count(filter[:strings.LastIndex(filter, "+")], "/")
			require.Equal(t, strings.Join(strings.Split(name, "/")[first:last+1], "/"), child)
		}
	})
}
