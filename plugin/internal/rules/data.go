package rules

import (
	"iter"
	"time"
	"unique"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/internal/intern"
)

// Data is what must be published on one topic filter.
type Data struct {
	Every      time.Duration // 0 if no data is expected
	Limit      time.Duration // Every with its grace
	Filter     string        // "" if any topic counts
	Disconnect bool
}

// A DataList holds one Data for each of several filters. Unlike a slice, it can be
// compared. The zero value is empty.
type DataList struct{ end unique.Handle[dataLink] }

type dataLink struct {
	before DataList
	data   Data
}

var dataLinks intern.Cache[dataLink]

// IsEmpty reports whether the list has no Data.
func (l DataList) IsEmpty() bool { return l == DataList{} }

// All returns the Data in the order of their rules.
func (l DataList) All() iter.Seq[Data] { return func(yield func(Data) bool) { l.each(yield) } }

func (l DataList) each(yield func(Data) bool) bool {
	return l.IsEmpty() || l.end.Value().before.each(yield) && yield(l.end.Value().data)
}

// find returns the Data with a filter, or else the first.
func (l DataList) find(filter string) (d Data) {
	for !l.IsEmpty() {
		link := l.end.Value()
		l, d = link.before, link.data
		if d.Filter == filter {
			break
		}
	}
	return d
}

// with returns the list with d at its end, unless an earlier rule has its filter. A
// rule for any topic is a default, which every earlier rule overrides.
func (l DataList) with(d Data) DataList {
	for earlier := range l.All() {
		if earlier.Filter == d.Filter || d.Filter == "" {
			return l
		}
	}
	return DataList{dataLinks.Make(dataLink{l, d})}
}

// Covers reports whether a message on a topic counts for the Filter of some [Data].
func Covers(filter, name string) bool { return filter == "" || topic.Match(filter, name) }

// Awaits reports whether a message on a topic is data of the device, or of a child.
func (p Policy) Awaits(name string) bool {
	misses := func(d Data) bool { return !Covers(d.Filter, name) }
	return !p.Publishes.each(misses) || !p.Children.each(misses)
}

// expect adds what a rule says of data and children.
func (p *Policy) expect(r *Rule) {
	switch {
	case r.Children != "":
		p.Children = p.Children.with(Data{Every: r.PublishEvery, Limit: r.dataLimit(), Filter: r.Children})
	case r.PublishEvery != 0:
		p.Publishes = p.Publishes.with(Data{r.PublishEvery, r.dataLimit(), r.Topic, r.Disconnect})
	}
}

func (r *Rule) dataLimit() time.Duration { return r.withGrace(r.PublishEvery) }
