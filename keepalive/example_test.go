package keepalive_test

import (
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/keepalive"
)

func ExampleWheel() {
	silent := make(chan string)
	wheel := keepalive.NewWheel(keepalive.Options[string]{
		OnExpire: func(batch []keepalive.Expiry[string]) {
			for _, x := range batch {
				silent <- x.Value
			}
		},
	})
	defer wheel.Close()

	gateway := wheel.Watch("gateway", time.Minute)
	sensor := wheel.Watch("sensor", 10*time.Millisecond)

	fmt.Println(<-silent, "went silent")
	fmt.Println(gateway.Touch(), sensor.Touch())
	// Output:
	// sensor went silent
	// true false
}
