package when_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keepwatch/keepwatch/internal/when"
)

var now = time.Date(2027, 1, 10, 13, 0, 0, 0, time.FixedZone("CET", 3600))

func TestInstant(t *testing.T) {
	for in, want := range map[string]string{
		"0":                         "2027-01-10T12:00:00Z",
		"90m":                       "2027-01-10T10:30:00Z",
		"7d":                        "2027-01-03T12:00:00Z",
		"1d12h":                     "2027-01-09T00:00:00Z",
		"1.5d":                      "2027-01-09T00:00:00Z",
		"2027-01-02":                "2027-01-02T00:00:00Z",
		"2027-01-02 15:04":          "2027-01-02T15:04:00Z",
		"2027-01-02T15:04:05":       "2027-01-02T15:04:05Z",
		"2027-01-02 07:05:28.004":   "2027-01-02T07:05:28.004Z",
		"2027-01-02t07:05:28.004z":  "2027-01-02T07:05:28.004Z",
		"2027-01-02T07:05:28+05:30": "2027-01-02T01:35:28Z",
		"2027-01-02 07:05-08:00":    "2027-01-02T15:05:00Z",
	} {
		got, err := when.Instant(in, now)
		assert.NoError(t, err, in)
		assert.Equal(t, want, got.Format(time.RFC3339Nano), in)
	}
}

func TestInstantNeverGuesses(t *testing.T) {
	for _, in := range []string{
		"", "7", "d", "-1h", "-1d", "1d-1h", "1d12", "12h1d", "1M", "1..d", "yesterday", "15:04", "20270102",
		"01/02/2027", "01-02-2027", "27-01-02", "2027-02-30", "2027-01-02 15:04 EST", "0001-01-01",
	} {
		_, err := when.Instant(in, now)
		assert.ErrorContains(t, err, "year-month-day", "%q", in)
	}
}
