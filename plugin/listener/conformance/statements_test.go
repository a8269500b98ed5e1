package conformance

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// statements are all the numbered statements of each specification, as a section
// and how many it has. In 5.0, section 2.2.1 begins at 2.
var statements = map[string]string{
	"3.1.1": `1.5.3:3 2.2.2:2 2.3.1:7
		3.1.0:2 3.1.2:24 3.1.3:11 3.1.4:5 3.2.0:1 3.2.2:6 3.3.1:12 3.3.2:3 3.3.4:1 3.3.5:2 3.6.1:1
		3.8.1:1 3.8.3:4 3.8.4:6 3.9.3:2 3.10.1:1 3.10.3:2 3.10.4:6 3.12.4:1 3.14.1:1 3.14.4:3
		4.1.0:2 4.3.1:1 4.3.2:2 4.3.3:2 4.4.0:1 4.5.0:2 4.6.0:6 4.7.1:3 4.7.2:1 4.7.3:4 4.8.0:2
		6.0.0:4 7.0.0:2 7.1.1:1 7.1.2:1`,
	"5.0": `1.5.4:3 1.5.5:1 1.5.7:1 2.1.3:1 2.2.1:6 2.2.2:1
		3.1.0:2 3.1.2:30 3.1.3:12 3.1.4:6 3.2.0:2 3.2.2:22 3.3.1:13 3.3.2:20 3.3.4:10
		3.4.2:3 3.5.2:3 3.6.1:1 3.6.2:3 3.7.2:3 3.8.1:1 3.8.3:5 3.8.4:8 3.9.2:2 3.9.3:2
		3.10.1:1 3.10.3:2 3.10.4:6 3.11.2:2 3.11.3:2 3.12.4:1 3.14.0:1 3.14.1:1 3.14.2:4 3.14.4:3
		3.15.1:1 3.15.2:3 4.1.0:2 4.2.0:1 4.3.1:1 4.3.2:5 4.3.3:13 4.4.0:2 4.5.0:2 4.6.0:6
		4.7.0:1 4.7.1:2 4.7.2:1 4.7.3:4 4.8.2:6 4.9.0:3 4.12.0:7 4.12.1:2 4.13.1:1 4.13.2:1 6.0.0:4`,
}

// exempt are the statements that no script can cover, by version and reason.
var exempt = map[string]map[string]string{
	"3.1.1": {
		"for clients: their packet ids":       "2.3.1-2 2.3.1-3",
		"for clients: when to ping":           "3.1.2-23",
		"for clients: what follows a goodbye": "3.14.4-1",
		"for clients: their acknowledgements": "4.5.0-2",
		"for clients: their transport":        "6.0.0-3 7.1.2-1",
		"the listener never dials out":        "7.0.0-1",
	},
	"5.0": {
		"the number is not used":                    "2.2.1-1",
		"for clients: when to ping":                 "3.1.2-20 3.1.2-21 3.2.2-21",
		"for clients: what to make of a CONNACK":    "3.2.2-4 3.2.2-5",
		"for clients: which aliases to accept":      "3.3.2-10",
		"for clients: how to keep to a quota":       "3.3.4-7 3.3.4-8",
		"for clients: their acknowledgements":       "4.5.0-2 4.6.0-1 4.6.0-2 4.6.0-3 4.6.0-4",
		"for clients: their side of AUTH":           "3.1.2-30 4.12.0-3 4.12.1-1",
		"for clients: their transport":              "6.0.0-3",
		"the listener has no authentication method": "3.15.2-1 3.15.2-2 3.15.2-3 4.12.0-2 4.12.0-4 4.12.0-5 4.12.1-2",
	},
}

func TestEveryStatementIsCovered(t *testing.T) {
	scripts := loadScripts(t, "*")
	for version, sections := range statements {
		var all, covered []string
		for entry := range strings.FieldsSeq(sections) {
			section, count, _ := strings.Cut(entry, ":")
			for n := range must(strconv.Atoi(count)) {
				all = append(all, fmt.Sprintf("[MQTT-%s-%d]", section, n+1))
			}
		}
		for _, s := range scripts {
			covered = append(covered, s.covers[version]...)
		}
		slices.Sort(covered)
		covered = slices.Compact(covered)
		for _, numbers := range exempt[version] {
			for number := range strings.FieldsSeq(numbers) {
				covered = append(covered, "[MQTT-"+number+"]")
			}
		}
		assert.ElementsMatch(t, all, covered, "MQTT %s: A has every statement, B those that are covered or exempt", version)
	}
}
