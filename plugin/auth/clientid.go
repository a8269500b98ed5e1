package auth

import (
	"fmt"
	"strings"
)

// An idPattern gives each client id at most one owner. The owner is read from
// the id alone, so no choice of user names can make two users share an id.
type idPattern struct {
	before, after string // the text around %u
	open          bool   // a * follows
}

func parseIDPattern(text string) (*idPattern, error) {
	closed, open := strings.CutSuffix(text, "*")
	before, after, found := strings.Cut(closed, "%u")
	switch {
	case !found || strings.ContainsAny(before+after, "%*"):
		return nil, fmt.Errorf(`client id pattern %q: want %%u once and * only at the end, such as "%%u" or "%%u:*"`, text)
	case open && after == "":
		return nil, fmt.Errorf(`client id pattern %q would give user "a" the ids of user "ab": put a separator before the *`, text)
	}
	return &idPattern{before, after, open}, nil
}

// owner returns the user whom id belongs to, or "".
func (p *idPattern) owner(id string) string {
	id, ok := strings.CutPrefix(id, p.before)
	end := strings.LastIndex(id, p.after)
	if !ok || end < 0 || !p.open && end+len(p.after) != len(id) {
		return ""
	}
	return id[:end]
}

// mayUseID reports whether user, who is anonymous if "", may choose id.
func (r *Rules) mayUseID(user, id string) bool {
	if r.ids == nil {
		return true
	}
	owner := r.ids.owner(id)
	if owner == user {
		return true
	}
	// Any name could be on a certificate, but a password file lists its users.
	return user == "" && !r.certificateNames && r.passwords.byUser[owner] == nil
}
