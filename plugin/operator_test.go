package plugin

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/storage"
)

// actions stops the broker and returns the audit's, oldest first.
func (b *broker) actions() (lines []string) {
	b.audited()
	for _, a := range rows(b.t, b.opts.Store.Actions(b.t.Context(), storage.ActionQuery{})) {
		lines = append(lines, fmt.Sprintf("%s@%s on %s: %s %s %s (%s)", a.Actor, a.RemoteAddr, a.Node, a.Kind, a.TargetKind, a.Target, a.Detail))
	}
	return lines
}

func TestActionsThatSucceedAreRecorded(t *testing.T) {
	onBothInParallel(t, func(t *testing.T) {
		s := withPresence()
		s.transport, s.Locks, s.Node = "tcp", true, "a"
		b := newBroker(t, s)
		ana := b.As(Actor{Name: "user:ana", RemoteAddr: "10.0.0.1:1", Reason: "a test"})
		b.connect(hello{ID: "gw"})
		g, err := b.Locks().Acquire(t.Context(), lock.Request{Name: "pump", Claimant: lock.Claimant{Owner: "bo"}, TTL: time.Hour})
		require.NoError(t, err)

		require.ErrorIs(t, b.Forget("gw"), ErrConnected)
		require.NoError(t, b.SetTimeout("gw", Unlimited))
		require.NoError(t, ana.SetTimeout("gw", time.Hour))
		require.NoError(t, b.Kick("gw"))
		require.ErrorIs(t, ana.Kick("gw"), ErrNotConnected)
		require.NoError(t, b.Forget("gw"))
		_, err = ana.Revoke(t.Context(), "pump")
		require.NoError(t, err)
		_, err = ana.Revoke(t.Context(), "pump")
		require.ErrorIs(t, err, lock.ErrNotHeld)
		next, err := b.Locks().Acquire(t.Context(), lock.Request{Name: "pump", Claimant: lock.Claimant{Owner: "cy"}, TTL: time.Hour})
		require.NoError(t, err)
		_, err = b.Locks().Revoke(t.Context(), "pump", "cron")
		require.NoError(t, err)

		require.Equal(t, []string{
			"program@ on a: set_timeout client gw (unlimited)",
			"user:ana@10.0.0.1:1 on a: set_timeout client gw (1h0m0s; a test)",
			"program@ on a: kick client gw ()",
			"program@ on a: forget client gw ()",
			fmt.Sprintf("user:ana@10.0.0.1:1 on a: revoke lock pump (token %d of bo; a test)", g.Token),
			fmt.Sprintf("cron@ on a: revoke lock pump (token %d of cy)", next.Token),
		}, b.actions())
	})
}

func TestAKickOnAnotherBrokerIsRecordedOnce(t *testing.T) {
	t.Parallel()
	t.Run("native", func(t *testing.T) {
		a, b := twoPeers(t)
		b.connect(hello{ID: "gw"})
		eventually(t, "the audit has the session", func() bool { return a.KickAnywhere(t.Context(), "gw") == nil })
		require.Equal(t, storage.EndKicked, b.ended("gw").EndReason)
		b.audited()
		require.Equal(t, []string{"program@ on a: kick client gw (on broker b)"}, a.actions())
	})
}
