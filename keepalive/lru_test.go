package keepalive

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestLRUAgreesWithNaiveModel(t *testing.T) {
	seconds := rapid.Map(rapid.IntRange(0, 5), func(n int) time.Duration { return time.Duration(n) * time.Second })
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			var (
				lru   LRU[int]
				items []*Item[int]
				order []int // oldest first
				seen  = map[int]time.Time{}
			)
			// takeSome picks a value and takes it out of the model, if it is in.
			takeSome := func(t *rapid.T) (v int, was bool) {
				if len(items) == 0 {
					t.Skip("nothing was added")
				}
				v = rapid.IntRange(0, len(items)-1).Draw(t, "value")
				was = slices.Contains(order, v)
				order = slices.DeleteFunc(order, func(o int) bool { return o == v })
				return v, was
			}
			t.Repeat(map[string]func(*rapid.T){
				"": func(t *rapid.T) { require.Equal(t, len(order), lru.Len()) },
				"add": func(*rapid.T) {
					v := len(items)
					items, order, seen[v] = append(items, lru.Add(v)), append(order, v), time.Now()
				},
				"touch": func(t *rapid.T) {
					v, was := takeSome(t)
					require.Equal(t, was, items[v].Touch())
					if was {
						order, seen[v] = append(order, v), time.Now()
					}
				},
				"remove": func(t *rapid.T) {
					v, was := takeSome(t)
					require.Equal(t, was, items[v].Remove())
				},
				"evict": func(t *rapid.T) {
					v, ok := lru.EvictOldest()
					require.Equal(t, len(order) > 0, ok)
					if ok {
						require.Equal(t, order[0], v)
						order = order[1:]
					}
				},
				"sweep": func(t *rapid.T) {
					idle := seconds.Draw(t, "idle")
					var want, kept []int
					for _, v := range order {
						if time.Since(seen[v]) > idle {
							want = append(want, v)
						} else {
							kept = append(kept, v)
						}
					}
					require.Equal(t, want, lru.Sweep(idle))
					order = kept
				},
				"wait": func(t *rapid.T) { time.Sleep(seconds.Draw(t, "for")) },
			})
		})
	})
}
