package storage

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// An AmbiguousNameError is about a name that several devices have. It wraps
// [ErrBadQuery], and its text has no control characters.
type AmbiguousNameError struct {
	Name      string
	ClientIDs []string // the first of them, up to 10
	More      bool     // there are others
}

const maxNamesakes = 10

func (e *AmbiguousNameError) Unwrap() error { return ErrBadQuery }

func (e *AmbiguousNameError) Error() string {
	ids := wording.QuoteAll(e.ClientIDs, ", ")
	if e.More {
		ids += " and more"
	}
	return fmt.Sprintf("several devices are named %s; give the client id of one: %s", wording.Quote(e.Name), ids)
}

// Resolve returns the client id that someone means by a client id or a name. A known
// id comes first, then a name as it is spelled, and then a name in any case. Text that
// is none of these is returned as it is. The error may be an [*AmbiguousNameError].
func (s *Store) Resolve(ctx context.Context, idOrName string) (clientID string, err error) {
	if idOrName == "" || !searchable(idOrName) {
		return idOrName, nil
	}
	defer s.Source().Explain(&err, "names")
	migrated, err := s.Source().Has(ctx, 2)
	if !migrated {
		return idOrName, err
	}
	var known bool
	err = s.db.Reader().QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM inventory WHERE client_id = $1)
		OR EXISTS (SELECT 1 FROM device_states WHERE client_id = $1)
		OR EXISTS (SELECT 1 FROM session_leases WHERE client_id = $1)`, idOrName).Scan(&known)
	if known || err != nil {
		return idOrName, err
	}

	type match struct {
		clientID string
		exact    bool
	}
	scan := func(rows *sql.Rows) (m match, err error) {
		err = rows.Scan(&m.clientID, &m.exact)
		return m, err
	}
	matches, err := stmt.Collect(stmt.Select(ctx, s.db.Reader(), scan,
		`SELECT client_id, name = $1 AS exact FROM inventory WHERE name `+s.traits.Match.Operator+` $2
		ORDER BY exact DESC, client_id`+stmt.Limit(maxNamesakes+1), idOrName, s.traits.Match.Whole(idOrName)))
	var ids []string
	for _, m := range matches {
		if m.exact == matches[0].exact {
			ids = append(ids, m.clientID)
		}
	}
	switch len(ids) {
	case 0:
		return idOrName, err
	case 1:
		return ids[0], nil
	}
	return "", &AmbiguousNameError{idOrName, ids[:min(len(ids), maxNamesakes)], len(ids) > maxNamesakes}
}

const maxSearch = 1024

// searchable reports whether both engines can match text.
func searchable(text string) bool {
	return len(text) <= maxSearch && utf8.ValidString(text) && !strings.ContainsRune(text, 0)
}

// Names returns the names that the inventory gives to any of the client ids, by id.
func (s *Store) Names(ctx context.Context, clientIDs []string) (names map[string]string, err error) {
	defer s.Source().Explain(&err, "names")
	inUse, err := s.hasInventory(ctx)
	if !inUse {
		return nil, err
	}
	names = map[string]string{}
	scan := func(rows *sql.Rows) (l Listing, err error) {
		err = rows.Scan(&l.ClientID, &l.Name)
		return l, err
	}
	for some := range slices.Chunk(clientIDs, namesPerQuery) {
		var args stmt.Args
		marks := make([]string, len(some))
		for i, id := range some {
			marks[i] = args.Bind("%s", id)
		}
		for l, err := range stmt.Select(ctx, s.db.Reader(), scan,
			`SELECT client_id, name FROM inventory WHERE name IS NOT NULL AND client_id IN (`+strings.Join(marks, ",")+`)`, args...) {
			if err != nil {
				return nil, err
			}
			names[l.ClientID] = l.Name
		}
	}
	return names, nil
}

const namesPerQuery = 200

// hasInventory reports whether any device is listed.
func (s *Store) hasInventory(ctx context.Context) (has bool, err error) {
	has, err = s.Source().Has(ctx, 2)
	if has {
		err = s.db.Reader().QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM inventory)`).Scan(&has)
	}
	return has, err
}

// nameIn is SQL for the name of the device that a row of table is about.
func (s *Store) nameIn(ctx context.Context, table string) (string, error) {
	inUse, err := s.hasInventory(ctx)
	if !inUse {
		return "NULL", err
	}
	return listed("name", table), nil
}

// listed is SQL for a column of the inventory, given a row of table.
func listed(column, table string) string {
	return `(SELECT ` + column + ` FROM inventory WHERE inventory.client_id = ` + table + `.client_id)`
}
