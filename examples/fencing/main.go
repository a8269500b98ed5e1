// Fencing shows why a lock comes with a token. A holder is paused for longer than
// its lock lasts, wakes up believing that it still holds it, and is turned away by
// the resource itself. With keepwatch serve running:
//
//	go run ./examples/fencing
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin/api"
)

// A valve is what the lock protects. It knows nothing of locks or clocks, only
// the highest token that it has seen. A real one would store that with its setting.
type valve struct {
	mu      sync.Mutex
	highest int64
	setting string
}

// set checks the token and acts in one step.
func (v *valve) set(token int64, setting string) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if token < v.highest {
		return fmt.Errorf("token %d is stale: the valve has seen %d", token, v.highest)
	}
	v.highest, v.setting = token, setting
	return nil
}

func main() {
	url := flag.String("url", "http://127.0.0.1:8183", "the broker; a token, if it needs one, goes in KEEPWATCH_TOKEN")
	flag.Parse()
	if err := run(context.Background(), api.Client{URL: *url, Token: os.Getenv("KEEPWATCH_TOKEN")}, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, locks lock.Locker, out io.Writer) error {
	var v valve
	ask := func(owner string) lock.Request {
		return lock.Request{Name: "example/valve", Claimant: lock.Claimant{Owner: owner}, TTL: time.Second, Wait: time.Minute}
	}

	ann, err := locks.Acquire(ctx, ask("ann"))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "ann holds token %d, and is paused before she can open the valve\n", ann.Token)

	err = lock.Hold(ctx, locks, ask("bo"), func(_ context.Context, bo lock.Grant) error {
		fmt.Fprintf(out, "her lock expires; bo holds token %d, and shuts the valve\n", bo.Token)
		return v.set(bo.Token, "shut")
	})
	if err != nil {
		return err
	}

	if err := v.set(ann.Token, "open"); err != nil {
		fmt.Fprintln(out, "ann wakes, and is refused:", err)
	}
	fmt.Fprintln(out, "the valve is", v.setting)
	return nil
}
