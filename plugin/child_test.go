package plugin

import (
	"fmt"
	"io"
	"os"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// childEnv, set to a database path, turns the test binary into a broker.
const childEnv = "KEEPWATCH_TEST_BROKER"

// childBroker prints its three addresses and serves until its input closes.
func childBroker(db string) {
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
	for _, transport := range []string{"tcp", "tls", "ws"} {
		url, err := listen(server, transport, nil)
		check(err)
		fmt.Println(url)
	}
	check(server.Serve())
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}
