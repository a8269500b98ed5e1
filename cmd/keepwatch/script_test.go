package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/database"
	"github.com/keepwatch/keepwatch/internal/testing/testtool"
	"github.com/keepwatch/keepwatch/storage"
)

func TestScripts(t *testing.T) {
	t.Parallel()
	testtool.Need(t, "sqlite3", "sqlite3")
	for _, engine := range []string{"sqlite", "postgres"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			testscript.Run(t, scripts(engine))
		})
	}
}

// scripts find their audit as any command does. Their condition is the engine.
func scripts(engine string) testscript.Params {
	return testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", os.Getenv("GORACE"))
			env.Setenv("TZ", "Asia/Kolkata") // must make no difference
			if engine == "postgres" {
				env.Setenv("KEEPWATCH_DB", postgresDB(env.T().(testing.TB)))
			}
			return nil
		},
		Condition: func(name string) (bool, error) { return name == engine, nil },
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"seed": func(ts *testscript.TestScript, _ bool, _ []string) {
				ts.Check(seed(cmp.Or(ts.Getenv("KEEPWATCH_DB"), ts.MkAbs(defaultDB))))
			},
		},
	}
}

// seed writes an audit of 60 sessions that began an hour apart, from 2020-03-01
// 00:00 UTC on. The even ones timed out and the odd ones disconnected. The two
// newest have hostile ids.
func seed(db string) error {
	ctx := context.Background()
	store, err := database.Open(ctx, config.Database(db), database.Create)
	if err != nil {
		return err
	}
	defer store.Close()
	run, err := store.StartRun(ctx, storage.RunOptions{Node: "seed"})
	if err != nil {
		return err
	}
	hostile := map[int]string{58: "=1+1", 59: "\x1b[2J\u202eevil"}
	for i := range 60 {
		at := time.Date(2020, 3, 1, i, 0, 0, 0, time.UTC)
		s := storage.Session{
			ID: run.NextSessionID(), ClientID: cmp.Or(hostile[i], fmt.Sprintf("gw-%02d", i)),
			RemoteAddr: "10.0.4.7:50000", Listener: "tcp", Protocol: storage.MQTT311,
			ConnectedAt: at, LastSeenAt: at,
		}
		if i%2 == 0 {
			s.Username, s.Keepalive, s.Timeout = "site-a", 10*time.Second, 15*time.Second
		}
		run.Began(s)
		s.Duration, s.EndReason = 15004*time.Millisecond, storage.EndDisconnect
		s.EndedAt = at.Add(s.Duration)
		if i%2 == 0 {
			s.EndReason = storage.EndTimeout
			run.TimedOut(storage.Timeout{
				Node: "seed", SessionID: s.ID, ClientID: s.ClientID, RemoteAddr: s.RemoteAddr, Kind: storage.KindKeepalive,
				Limit: s.Timeout, Silence: s.Duration, LastPacket: "CONNECT", LastSeenAt: at, TimedOutAt: s.EndedAt, Enforced: true,
			})
		}
		run.Ended(s)
	}
	return run.Stop(ctx)
}
