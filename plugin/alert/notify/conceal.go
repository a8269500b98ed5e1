package notify

import (
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/keepwatch/keepwatch/plugin/alert/internal/outbox"
	"github.com/keepwatch/keepwatch/plugin/alert/internal/post"
)

var (
	// Some services keep only the text of a *url.Error.
	request = regexp.MustCompile(`^.*\b(?:Get|Post|Put) "(?:[^"\\]|\\.)*": `)
	// shoutrrr and package http quote URLs and answers.
	quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\S+://\S+`)
	word   = regexp.MustCompile(`[\pL\pN]+`)
)

// conceal returns err without anything of the URL, any part of which may be the secret.
func (r *Receiver) conceal(err error) error {
	if err == nil {
		return nil
	}
	if busy, ok := errors.AsType[*outbox.BusyError](err); ok {
		return busy
	}
	if _, ok := errors.AsType[*url.Error](err); ok {
		return post.Cause(err)
	}
	secret := r.secretWords()
	text := quoted.ReplaceAllString(request.ReplaceAllString(err.Error(), ""), "…")
	return errors.New(word.ReplaceAllStringFunc(text, func(w string) string {
		for _, s := range secret {
			// A long one may have been joined to something, as a token is to "bot".
			if strings.EqualFold(w, s) || len(s) >= 6 && strings.Contains(strings.ToLower(w), strings.ToLower(s)) {
				return "…"
			}
		}
		return w
	}))
}

// secretWords returns the words of the URL, but for its scheme and the names of its parameters.
func (r *Receiver) secretWords() []string {
	u := r.url
	password, _ := u.User.Password()
	parts := []string{u.Opaque, u.User.String(), u.User.Username(), password, u.Host, u.Path, u.EscapedPath(), u.Fragment}
	for _, values := range u.Query() {
		for _, value := range values {
			parts = append(parts, value, url.QueryEscape(value))
		}
	}
	return word.FindAllString(strings.Join(parts, " "), -1)
}
