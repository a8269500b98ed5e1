package poll

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAKnownSocketOvertakesACrowdOfNewOnes(t *testing.T) {
	e, err := newEpoll()
	require.NoError(t, err)
	defer e.close()
	l := &loop{epoll: e}
	round := func() (turns []*file) {
		n, _, _ := l.await(new(events))
		for range n {
			turns = append(turns, l.ready[l.head])
			l.ready[l.head].scheduled = false
			l.head++
		}
		return turns
	}
	known := new(file)
	l.schedule(known)
	require.Equal(t, []*file{known}, round())

	crowd := make([]*file, 2*newcomersPerRound)
	for i := range crowd {
		crowd[i] = &file{fd: i + 1}
		l.schedule(crowd[i])
	}
	l.schedule(known)
	require.Equal(t, slices.Concat([]*file{known}, crowd[:newcomersPerRound]), round())
	require.Equal(t, crowd[newcomersPerRound:], round())
}
