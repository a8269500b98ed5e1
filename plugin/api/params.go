package api

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
)

const (
	defaultLimit = 100
	maxLimit     = 1000
)

// params reads a query string. It keeps the first fault for finish, so that a
// handler reads as a list of what it takes.
type params struct {
	values url.Values
	now    time.Time
	known  []string
	err    error
}

func newParams(r *http.Request) *params {
	p := &params{now: time.Now()}
	var err error
	p.values, err = url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		p.fail("the query string is malformed: %v", err)
	}
	return p
}

func (p *params) fail(format string, args ...any) {
	if p.err == nil {
		p.err = badRequest(format, args...)
	}
}

// finish returns the first fault. A parameter that nobody read is one, since a
// misspelt filter would otherwise match everything.
func (p *params) finish() error {
	for _, name := range slices.Sorted(maps.Keys(p.values)) {
		if !slices.Contains(p.known, name) {
			p.fail("unknown parameter %.100q; this route takes [%s]", name, wording.List(p.known))
		}
	}
	return p.err
}

func (p *params) list(name string) []string {
	p.known = append(p.known, name)
	return p.values[name]
}

func (p *params) text(name string) string {
	if len(p.list(name)) > 1 {
		p.fail("%s is given more than once", name)
	}
	return p.values.Get(name)
}

func (p *params) required(name string) string {
	s := p.text(name)
	if s == "" {
		p.fail("%s is required", name)
	}
	return s
}

// parsed returns the parameter as parse reads it, or fallback if it is empty.
func parsed[T any](p *params, name string, fallback T, parse func(string) (T, error)) T {
	s := p.text(name)
	if s == "" {
		return fallback
	}
	v, err := parse(s)
	if err != nil {
		p.fail("%s is %.100q: %v", name, s, err)
		return fallback
	}
	return v
}

func (p *params) number(name string, fallback, least, most int64) int64 {
	return parsed(p, name, fallback, func(s string) (int64, error) {
		n, err := strconv.ParseInt(s, 10, 64)
		if err != nil || n < least || n > most {
			return 0, badRequest("want a whole number from %d to %d", least, most)
		}
		return n, nil
	})
}

func (p *params) limit() int { return int(p.number("limit", defaultLimit, 1, maxLimit)) }

func (p *params) flag(name string) bool { return choice(p, name, []string{"true", "false"}) == "true" }

func choice[S ~string](p *params, name string, all []S) S {
	return parsed(p, name, "", func(s string) (S, error) { return wording.Choose(s, all) })
}

func (p *params) window() storage.Window {
	instant := func(s string) (time.Time, error) { return when.Instant(s, p.now) }
	w := storage.Window{Since: parsed(p, "since", time.Time{}, instant), Until: parsed(p, "until", time.Time{}, instant)}
	if !w.Until.IsZero() && !w.Since.Before(w.Until) {
		p.fail("since must be before until")
	}
	return w
}
