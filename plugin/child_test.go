package plugin

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// childEnv, set to a database path, turns the test binary into a broker.
const childEnv = "KEEPWATCH_TEST_BROKER"

// childBroker prints its three addresses and serves until its input closes.
func childBroker(db, kindName string) {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	server := mqtt.New(&mqtt.Options{Logger: quiet})
	store, err := sqlite.Open(db)
	check(err)
	check(server.AddHook(new(Hook), &Options{Server: server, Store: store}))
	check(server.AddHook(new(neighbour), nil))
	k := kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.name == kindName })]
	urls, _, err := k.listen(server, []string{"tcp", "tls", "ws"}, nil)
	check(err)
	fmt.Println(strings.Join(urls, "\n"))
	check(server.Serve())
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}
