package rules

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEachSettingComesFromTheFirstRuleThatHasIt(t *testing.T) {
	book := NewBook([]Rule{
		{ClientID: "a/*", Username: "ann", Group: "ann's"},
		{ClientID: "a/*", Group: "a"},
		{ClientID: "*meter", PublishEvery: time.Minute, Topic: "kwh"},
		{Username: "*", MaxSilence: time.Hour},
		{ClientID: "*", Group: "rest", PublishEvery: time.Hour, Grace: time.Second},
	})
	assert.Equal(t, Policy{Group: "ann's", Data: Data{Limit: 90 * time.Second, Filter: "kwh"}, MaxSilence: time.Hour},
		book.For("a/meter", "ann"))
	assert.Equal(t, Policy{Group: "a", Data: Data{Limit: time.Hour + time.Second}}, book.For("a/pump", ""))
	assert.Equal(t, "rest", book.For("b", "ann").Group)
}
