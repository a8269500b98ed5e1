// Package database opens the audit on the engine that its name calls for.
package database

import (
	"context"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/postgres"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// An Access is what a command may do to an audit.
type Access int

// The kinds of access, from least to most.
const (
	Read Access = iota
	Change
	Create // or migrate, as a broker does
)

// Open opens the audit at db, on the engine that db calls for.
func Open(ctx context.Context, db config.Database, a Access) (*storage.Store, error) {
	switch at := string(db); {
	case db.Shared() && a == Create:
		return postgres.Open(ctx, at)
	case db.Shared():
		return postgres.OpenExisting(ctx, at)
	case a == Create:
		return sqlite.Open(at)
	case a == Change:
		return sqlite.OpenExisting(at)
	default:
		return sqlite.OpenReadOnly(at)
	}
}
