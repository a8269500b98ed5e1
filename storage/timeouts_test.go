package storage_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/keepwatch/keepwatch/storage"
)

func TestFollowingAndCountingTimeouts(t *testing.T) {
	s := newStory(t)
	assert.Zero(t, must(s.LastTimeoutID(t.Context())))
	s.stay("a", "0", "10m", storage.EndTimeout)
	s.stay("b", "0", "59m45s", storage.EndTimeout)
	s.stay("a", "1h", "1h30m", storage.EndTimeout)
	s.stay("c", "0", "3h", storage.EndTimeout)
	s.flush()

	ids := func(after int64, q storage.TimeoutQuery) (ids []int64) {
		for _, x := range collect(t, s.TimeoutsAfter(t.Context(), after, q)) {
			ids = append(ids, x.ID)
		}
		return ids
	}
	assert.EqualValues(t, 4, must(s.LastTimeoutID(t.Context())))
	assert.Equal(t, []int64{2, 3}, ids(1, storage.TimeoutQuery{Page: storage.Page{Limit: 2}}))
	assert.Equal(t, []int64{1, 3}, ids(0, storage.TimeoutQuery{ClientID: "a", Kind: storage.KindKeepalive}))
	assert.Equal(t, []int64{2, 3}, ids(0, storage.TimeoutQuery{Since: at("1h"), Until: at("2h")}))

	assert.Equal(t, []storage.Bucket{{Start: at("0")}, {Start: at("1h"), Count: 2}, {Start: at("2h")}, {Start: at("3h"), Count: 1}},
		must(s.TimeoutBuckets(t.Context(), between("30m", "3h30m"), time.Hour)))
	for _, step := range []time.Duration{-1, 0, time.Second} {
		assert.ErrorIs(t, errOf(s.TimeoutBuckets(t.Context(), storage.Window{}, step)), storage.ErrBadQuery)
	}
}
