package calendar_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/calendar"
)

func TestMonthFollowsTheZonesCalendar(t *testing.T) {
	now := time.Date(2026, 12, 31, 23, 30, 0, 0, time.UTC)
	for _, c := range []struct {
		month, zone, since string
		hours              float64
	}{
		{"2026-02", "UTC", "2026-02-01T00:00:00Z", 28 * 24},
		{"2026-03", "Europe/Berlin", "2026-02-28T23:00:00Z", 31*24 - 1},
		{"2026-10", "Europe/Berlin", "2026-09-30T22:00:00Z", 31*24 + 1},
		{"2026-10", "Australia/Lord_Howe", "2026-09-30T13:30:00Z", 31*24 - 0.5},
		{"2023-10", "America/Asuncion", "2023-10-01T04:00:00Z", 31*24 - 1}, // its midnight is skipped
		{"2020-11", "America/Havana", "2020-11-01T04:00:00Z", 30*24 + 1},   // its midnight comes twice
		{"last", "Europe/Berlin", "2026-11-30T23:00:00Z", 31 * 24},         // where it is January already
		{"last", "America/New_York", "2026-11-01T04:00:00Z", 30*24 + 1},
		{"this", "UTC", "2026-12-01T00:00:00Z", 31 * 24},
	} {
		zone, err := calendar.Zone(c.zone)
		require.NoError(t, err)
		since, until, err := calendar.Month(c.month, zone, now)
		require.NoError(t, err)
		assert.Equal(t, c.since, since.Format(time.RFC3339), c)
		assert.Equal(t, c.hours, until.Sub(since).Hours(), c)
	}
	for _, bad := range []string{"", "2026", "2026-13", "12-2026", "2026-12-01", "0001-01", "2027-01"} {
		_, _, err := calendar.Month(bad, time.UTC, now)
		assert.Error(t, err, bad)
	}
	for _, bad := range []string{"", "Local", "Berlin", "+01:00", "../UTC"} {
		_, err := calendar.Zone(bad)
		assert.Error(t, err, bad)
	}
}
