package analysis

import (
	"context"

	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
	"github.com/keepwatch/keepwatch/storage/internal/suggest"
)

// candidates are the devices in presence, and the clients of recent sessions.
const candidates = `
	SELECT client_id FROM device_states
	UNION ALL SELECT client_id FROM (SELECT client_id FROM session_leases ORDER BY id DESC LIMIT 2000) AS recent`

// listedCandidates adds the ids and names in the inventory.
const listedCandidates = `
	UNION ALL SELECT client_id FROM never_seen_devices
	UNION ALL SELECT name FROM inventory WHERE name IS NOT NULL`

// unknown returns the error for a client id that the audit does not know.
func (a Audit) unknown(ctx context.Context, clientID string) error {
	query := candidates
	migrated, err := a.source().Has(ctx, 2)
	if err != nil {
		return err
	}
	if migrated {
		query += listedCandidates
	}
	near, err := suggest.Near(clientID, stmt.Select(ctx, a.source(), stmt.ScanOne[string], query))
	if err != nil {
		return err
	}
	return &storage.UnknownDeviceError{ClientID: clientID, Near: near}
}
