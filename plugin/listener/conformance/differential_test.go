package conformance

import (
	"flag"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var seeds = flag.Int("seeds", 12, "how many random scripts to play to keepwatch and Mosquitto")

func TestAgreesWithMosquitto(t *testing.T) {
	for seed := range *seeds {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			ours := newFleet(startKeepwatch(t))
			theirs := newFleet(startMosquitto(t, "max_inflight_messages 1000\nallow_duplicate_messages true"))
			var story []string
			for _, m := range randomMoves(uint64(seed), 120) {
				story = append(story, m.id+" > "+m.packet)
				got, want := ours.play(m), theirs.play(m)
				for id := range want {
					want[id] = mergeCopies(want[id])
				}
				require.Equal(t, describe(m, want), describe(m, got), "after:\n%s", strings.Join(story, "\n"))
			}
		})
	}
}

// mergeCopies allows a difference. For overlapping subscriptions Mosquitto sends
// a copy each, and keepwatch one for all. [MQTT-3.3.4-2] [MQTT-3.3.4-4]
func mergeCopies(all []packet) (merged []packet) {
	for _, p := range all {
		last := len(merged) - 1
		if p.kind != "PUBLISH" || last < 0 || !slices.Equal(merged[last].args, p.args) {
			merged = append(merged, p)
			continue
		}
		first := merged[last]
		first.opts.Set("qos", strconv.Itoa(max(first.number("qos"), p.number("qos"))))
		first.opts["sub-id"] = append(first.opts["sub-id"], p.opts["sub-id"]...)
		if p.opts.Has("retain") {
			first.opts.Set("retain", "")
		}
	}
	return merged
}

// describe words what each client got, without the other differences that are allowed.
func describe(m move, got map[string][]packet) map[string][]string {
	texts := map[string][]string{}
	for id, all := range got {
		for _, p := range all {
			p.opts.Del("id")
			if p.opts.Has("expiry") { // depends on the time taken, and on rounding
				p.opts.Set("expiry", "some")
			}
			if p.kind == "UNSUBACK" { // Mosquitto reports success for some filters that it never had
				p.args = nil
			}
			if strings.HasPrefix(m.packet, "CONNECT") && id == m.id {
				// A queued copy stands for all of keepwatch's overlapping subscriptions,
				// but Mosquitto has not queued the copies for those at QoS 0.
				p.opts.Del("sub-id")
				p.opts.Del("retain")
			}
			texts[id] = append(texts[id], p.String())
		}
		if strings.HasPrefix(m.packet, "SUBSCRIBE") { // retained messages come in any order, even before SUBACK
			slices.Sort(texts[id])
		}
	}
	return texts
}
