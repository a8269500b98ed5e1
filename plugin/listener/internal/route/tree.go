// Package route finds the filters that match a topic, and the topics that match a
// filter, in time that follows what matches and not what is kept.
package route

import (
	"iter"
	"strings"
)

// NodeSize is about how many bytes each level of a key can take.
const NodeSize = 96

// A Tree maps either filters or topics to values, a level to a node. The zero
// value of V stands for none. The zero Tree is empty, and is not safe for
// concurrent use.
type Tree[V comparable] struct{ root node[V] }

type node[V comparable] struct {
	level string
	value V
	// Most nodes have one child, for which a map would take ten times the room.
	only     *node[V]
	children map[string]*node[V]
}

func (n *node[V]) child(level string) *node[V] {
	if n.only != nil && n.only.level == level {
		return n.only
	}
	return n.children[level]
}

func (n *node[V]) addChild(level string) *node[V] {
	c := &node[V]{level: strings.Clone(level)} // or it would keep the whole key alive
	switch {
	case n.children != nil:
		n.children[c.level] = c
	case n.only == nil:
		n.only = c
	default:
		n.only, n.children = nil, map[string]*node[V]{n.only.level: n.only, c.level: c}
	}
	return c
}

func (n *node[V]) eachChild(yield func(*node[V]) bool) {
	if n.only != nil {
		yield(n.only)
	}
	for _, c := range n.children {
		if !yield(c) {
			return
		}
	}
}

// Get returns the value under exactly this key.
func (t *Tree[V]) Get(key string) (none V) {
	n := &t.root
	for level := range strings.SplitSeq(key, "/") {
		n = n.child(level)
		if n == nil {
			return none
		}
	}
	return n.value
}

// Set puts a value under a key.
func (t *Tree[V]) Set(key string, value V) {
	n := &t.root
	for level := range strings.SplitSeq(key, "/") {
		next := n.child(level)
		if next == nil {
			next = n.addChild(level)
		}
		n = next
	}
	n.value = value
}

// Delete removes a key, and the nodes that only it needed.
func (t *Tree[V]) Delete(key string) { t.root.delete(key) }

func (n *node[V]) delete(key string) {
	var none V
	level, rest, more := strings.Cut(key, "/")
	c := n.child(level)
	switch {
	case c == nil:
		return
	case more:
		c.delete(rest)
	default:
		c.value = none
	}
	if c.value == none && c.only == nil && c.children == nil {
		delete(n.children, level)
		if len(n.children) == 0 {
			n.only, n.children = nil, nil
		}
	}
}

// reserved reports whether a topic is out of reach of a filter that begins with a
// wildcard [MQTT-4.7.2-1].
func reserved(topic string) bool { return strings.HasPrefix(topic, "$") }

// AppendFilters appends the values of the filters that match a topic.
func (t *Tree[V]) AppendFilters(found []V, topic string) []V {
	return t.root.appendFilters(found, topic, !reserved(topic))
}

func (n *node[V]) appendFilters(found []V, topic string, wildcards bool) []V {
	level, rest, more := strings.Cut(topic, "/")
	next := [2]*node[V]{n.child(level)}
	if wildcards {
		next[1], found = n.child("+"), n.child("#").appendValue(found)
	}
	for _, c := range next {
		switch {
		case c == nil:
		case more:
			found = c.appendFilters(found, rest, true)
		default:
			found = c.child("#").appendValue(c.appendValue(found)) // a/# matches a
		}
	}
	return found
}

func (n *node[V]) appendValue(found []V) []V {
	var none V
	if n == nil || n.value == none {
		return found
	}
	return append(found, n.value)
}

// AppendTopics appends the values of the topics that match a filter.
func (t *Tree[V]) AppendTopics(found []V, filter string) []V {
	return t.root.appendTopics(found, filter, true)
}

func (n *node[V]) appendTopics(found []V, filter string, top bool) []V {
	level, rest, more := strings.Cut(filter, "/")
	if level == "#" {
		found, rest, more = n.appendValue(found), "#", true
	}
	for c := range n.childrenFor(level, top) {
		if more {
			found = c.appendTopics(found, rest, false)
		} else {
			found = c.appendValue(found)
		}
	}
	return found
}

// childrenFor yields the children that one level of a filter matches.
func (n *node[V]) childrenFor(level string, top bool) iter.Seq[*node[V]] {
	return func(yield func(*node[V]) bool) {
		if level != "+" && level != "#" {
			if c := n.child(level); c != nil {
				yield(c)
			}
			return
		}
		for c := range n.eachChild {
			if (!top || !reserved(c.level)) && !yield(c) {
				return
			}
		}
	}
}
