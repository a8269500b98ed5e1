package main

import (
	"context"

	"github.com/keepwatch/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/postgres"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// An access is what a command may do to an audit.
type access int

const (
	toRead access = iota
	toChange
	toCreate // or migrate, as a broker does
)

// openStore opens the audit at db, on the engine that db calls for.
func openStore(ctx context.Context, db config.Database, a access) (*storage.Store, error) {
	switch at := string(db); {
	case db.Shared() && a == toCreate:
		return postgres.Open(ctx, at)
	case db.Shared():
		return postgres.OpenExisting(ctx, at)
	case a == toCreate:
		return sqlite.Open(at)
	case a == toChange:
		return sqlite.OpenExisting(at)
	default:
		return sqlite.OpenReadOnly(at)
	}
}

// checkStore reports what is wrong with db, as far as that shows without opening it.
func checkStore(db config.Database) error {
	if db.Shared() {
		_, err := postgres.Name(string(db))
		return err
	}
	return hasPlace(config.Path(db))
}
