package when_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/internal/when"
)

const day = 24 * time.Hour

func TestLongUnits(t *testing.T) {
	for in, want := range map[string]time.Duration{
		"2w": 14 * day, "6mo": 180 * day, "1y": 365 * day, "0.5mo": 15 * day, "100y": 36500 * day,
		"1y1mo1w1d1h1m": 403*day + 61*time.Minute, "5ms": 5 * time.Millisecond,
	} {
		got, err := when.Duration(in)
		assert.NoError(t, err, in)
		assert.Equal(t, want, got, in)
	}
	for _, in := range []string{"", "y", "mo", "1d1w", "1w1w", "1mon", "1yd", "1y+1h", "-1y", "1 y"} {
		_, err := when.Duration(in)
		assert.ErrorContains(t, err, "want a duration", "%q", in)
	}
}

func TestDurationDoesNotOverflow(t *testing.T) {
	for _, in := range []string{"106752d", "213504d", "36000d2500000h", "101y", "585y", "100y100mo"} {
		_, err := when.Duration(in)
		assert.ErrorContains(t, err, "100 years", in)
	}
}

func TestRetentionRefusesMinutes(t *testing.T) {
	for in, hint := range map[string]string{
		"6m": "write 6mo", "6M": "write 6mo", "1y6m": "write 1y6mo", "6m15d": "write 6mo15d", "1.5m": "write 1.5mo", "43200m": "90d", "30": "90d",
	} {
		_, err := when.Retention(in)
		assert.ErrorContains(t, err, hint, in)
	}
	for _, in := range []string{"0", "6mo", "1y", "12h", "1h30m", "2160h0m0s", "30s", "500ms"} {
		_, err := when.Retention(in)
		assert.NoError(t, err, in)
	}
}

func TestFormatGivesLongDurationsInDays(t *testing.T) {
	for _, text := range []string{"0s", "1.5s", "47h0m0s", "2d", "90d", "3d4h0m5s"} {
		d, err := when.Duration(text)
		require.NoError(t, err)
		assert.Equal(t, text, when.Format(d))
	}
}

func FuzzDuration(f *testing.F) {
	for _, s := range []string{"90m", "1y6mo2w3d4h5m6s", "1.5d", "100y", "6m", "-0s"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		d, err := when.Duration(s)
		kept, errKept := when.Retention(s)
		if errKept == nil {
			require.NoError(t, err)
			require.Equal(t, d, kept)
		}
		if err != nil {
			return
		}
		require.True(t, 0 <= d && d <= 36600*day)
		again, err := when.Duration(when.Format(d))
		require.NoError(t, err)
		require.Equal(t, d, again)
		if plain, err := time.ParseDuration(s); err == nil {
			require.Equal(t, plain, d)
		}
	})
}
