package api

import (
	"net/http"
	"testing"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
)

func TestWhyTakesATimeZone(t *testing.T) {
	f := newFixture(t)
	f.connect("gw")
	f.settle(1)
	for query, zone := range map[string]string{"": " UTC", "&tz=America/New_York": " America/New_York", "&utc_offset=330": " UTC+05:30"} {
		assert.Contains(t, get[struct{ Sentences []string }](f, "why?client_id=gw"+query).Sentences[0], zone)
	}
	for query, fault := range map[string]string{"&tz=EDT": "want the name of a time zone", "&tz=UTC&utc_offset=60": "not both"} {
		assert.Contains(t, refusal(t, serve(f, local(http.MethodGet, "why?client_id=gw"+query, ""))).Message, fault)
	}
}
