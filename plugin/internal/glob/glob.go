// Package glob finds which of many patterns match a name, at a cost that hardly
// depends on how many there are. In a pattern, * stands for any run of
// characters, and nothing else is special.
package glob

import (
	"iter"
	"slices"
	"strings"
)

// Match reports whether pattern matches all of name.
func Match(pattern, name string) bool {
	head, pattern, wild := strings.Cut(pattern, "*")
	name, ok := strings.CutPrefix(name, head)
	if !wild || !ok {
		return ok && name == ""
	}
	for {
		var piece string
		piece, pattern, wild = strings.Cut(pattern, "*")
		if !wild {
			return strings.HasSuffix(name, piece)
		}
		_, name, ok = strings.Cut(name, piece)
		if !ok {
			return false
		}
	}
}

// An Index files each pattern under the rarest of its literal pieces, and looks
// up the parts of a name that could be such a piece. It is safe for concurrent
// use.
type Index struct {
	shapes  []shape
	byPiece map[piece][]int
}

type anchor uint8

const (
	anywhere anchor = iota
	start
	end
)

// A piece is a run of a pattern between stars.
type piece struct {
	anchor anchor
	text   string
}

// A shape is where in a name to look for a piece.
type shape struct {
	anchor anchor
	length int
}

func pieces(pattern string) (all []piece) {
	texts := strings.Split(pattern, "*")
	for i, text := range texts {
		switch {
		case text == "":
		case i == 0:
			all = append(all, piece{start, text})
		case i == len(texts)-1:
			all = append(all, piece{end, text})
		default:
			all = append(all, piece{anywhere, text})
		}
	}
	if all == nil {
		return []piece{{start, ""}}
	}
	return all
}

// NewIndex indexes patterns by their positions, leaving out the empty ones.
func NewIndex(patterns []string) *Index {
	uses := map[piece]int{}
	for _, pattern := range patterns {
		for _, p := range pieces(pattern) {
			uses[p]++
		}
	}
	x := &Index{byPiece: map[piece][]int{}}
	for i, pattern := range patterns {
		if pattern == "" {
			continue
		}
		rarest := slices.MinFunc(pieces(pattern), func(a, b piece) int { return uses[a] - uses[b] })
		x.byPiece[rarest] = append(x.byPiece[rarest], i)
		if s := (shape{rarest.anchor, len(rarest.text)}); !slices.Contains(x.shapes, s) {
			x.shapes = append(x.shapes, s)
		}
	}
	return x
}

// Candidates yields the position of every pattern that matches name, along with
// a few that do not, in no order and perhaps more than once.
func (x *Index) Candidates(name string) iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, s := range x.shapes {
			first, last := 0, len(name)-s.length
			switch s.anchor {
			case start:
				last = min(last, 0)
			case end:
				first = max(last, 0)
			}
			for at := first; at <= last; at++ {
				for _, i := range x.byPiece[piece{s.anchor, name[at : at+s.length]}] {
					if !yield(i) {
						return
					}
				}
			}
		}
	}
}
