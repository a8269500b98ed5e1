package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/keepwatch/keepwatch/internal/lockwire"
	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/internal/wording"
	"github.com/keepwatch/keepwatch/storage"
)

type document struct {
	Paths      map[string]map[string]operation
	Components struct {
		Parameters map[string]parameter
		Schemas    map[string]schema
	}
}

type operation struct {
	Role        Role `yaml:"x-role"`
	Parameters  []parameter
	RequestBody content `yaml:"requestBody"`
	Responses   map[string]content
}

type content struct {
	Content map[string]struct{ Schema schema }
}

type parameter struct {
	Ref      string `yaml:"$ref"`
	Name, In string
	Required bool
}

type schema struct {
	Ref        string `yaml:"$ref"`
	Type       any    // a name, or a list of them
	Format     string
	Enum       []any
	Required   []string
	Properties map[string]schema
	Items      *schema
	OneOf      []schema `yaml:"oneOf"` // a schema, then null
}

var parseSpec = sync.OnceValues(func() (d document, err error) {
	err = yaml.Unmarshal(spec, &d)
	return d, err
})

func loadSpec(t *testing.T) document {
	d, err := parseSpec()
	require.NoError(t, err)
	return d
}

// conforms checks that data has exactly the fields and types of s.
func conforms(t *testing.T, s schema, data []byte) {
	t.Helper()
	var v any
	require.NoError(t, json.Unmarshal(data, &v))
	check(t, s, v, "$")
}

func check(t *testing.T, s schema, v any, at string) {
	if s.Ref != "" {
		s = loadSpec(t).Components.Schemas[path.Base(s.Ref)]
	}
	if s.OneOf != nil {
		if v != nil {
			check(t, s.OneOf[0], v, at)
		}
		return
	}
	if s.Enum != nil {
		assert.Contains(t, s.Enum, v, at)
	}
	kind := "null"
	switch v := v.(type) {
	case bool:
		kind = "boolean"
	case float64:
		kind = "number"
		if v == float64(int64(v)) && !strings.Contains(fmt.Sprint(s.Type), kind) {
			kind = "integer"
		}
	case string:
		kind = "string"
		if s.Format == "date-time" {
			_, err := time.Parse(time.RFC3339, v)
			assert.NoError(t, err, at)
		}
	case []any:
		kind = "array"
		require.NotEmpty(t, v, "%s is empty, so its items go unchecked", at)
		for _, item := range v {
			check(t, *s.Items, item, at+"[]")
		}
	case map[string]any:
		kind = "object"
		assert.Subset(t, slices.Collect(maps.Keys(v)), s.Required, at)
		for name, field := range v {
			if assert.Contains(t, s.Properties, name, at) {
				check(t, s.Properties[name], field, at+"."+name)
			}
		}
	}
	assert.Contains(t, s.Type, kind, at)
}

func TestSpecHasTheRoutes(t *testing.T) {
	var served, described []string
	for _, r := range New(Options{}).routes() {
		served = append(served, fmt.Sprint(r.method, " /", r.path, " ", wording.List(r.roles)))
	}
	for route, operations := range loadSpec(t).Paths {
		for method, op := range operations {
			described = append(described, fmt.Sprint(strings.ToUpper(method), " ", route, " ", op.Role))
		}
	}
	assert.ElementsMatch(t, served, described)
}

func TestSpecHasTheParametersAndFields(t *testing.T) {
	onBothEngines(t, testSpecHasTheParametersAndFields)
}

func testSpecHasTheParametersAndFields(t *testing.T, f *fixture) {
	doc := loadSpec(t)
	for _, id := range []string{"a", "b", "c"} { // enough for an incident
		f.timeOut(id)
	}
	conn, err := net.Dial("tcp", f.mqtt)
	require.NoError(t, err)
	defer conn.Close()
	_, err = mqtttest.Connect(conn, mqtttest.Hello{ID: "d"}) // whose keepalive of 0 earns advice
	require.NoError(t, err)
	f.startAlerts()
	awaitItems(f, "alerts", 1)
	f.hook.RecordRefusal(storage.Refusal{Tally: storage.Tally{ClientID: "a"}, Reason: storage.RefusedPassword})
	f.hook.RecordDenial(&mqtt.Client{ID: "a"}, "shut")
	awaitItems(f, "denials", 1)
	f.settle(1)
	incident := get[whole[struct{ ID string }]](f, "incidents").Items[0].ID
	_, err = f.hook.Mute(t.Context(), storage.MuteRequest{MuteTarget: storage.MuteTarget{ClientID: "a"}, From: time.Now().Add(time.Hour), For: time.Hour})
	require.NoError(t, err)
	f.take("a", "holder")
	f.queue(t.Context(), "a", "waiter")

	for route, operations := range doc.Paths {
		op, ok := operations["get"]
		if !ok || strings.Contains(route, "{") {
			continue
		}
		t.Run(route[1:], func(t *testing.T) {
			route := route[1:] + "?"
			var names []string
			for _, p := range op.Parameters {
				if p.Ref != "" {
					p = doc.Components.Parameters[path.Base(p.Ref)]
				}
				names = append(names, p.Name)
				if p.Required {
					assert.Equal(t, "bad_request", refusal(t, serve(f, local(http.MethodGet, route, ""))).Code)
					route += p.Name + "=" + cmp.Or(map[string]string{"id": incident}[p.Name], "a") + "&"
				}
			}
			// The refusal of an unknown parameter lists those that the handler reads.
			_, taken, _ := strings.Cut(refusal(t, serve(f, local(http.MethodGet, route+"unknown=1", ""))).Message, "takes")
			assert.ElementsMatch(t, names, strings.FieldsFunc(taken, func(r rune) bool { return strings.ContainsRune("[, ]", r) }))

			if body, ok := op.Responses["200"].Content["application/json"]; ok {
				conforms(t, body.Schema, get[json.RawMessage](f, route))
			}
		})
	}
}

func TestSpecHasTheBodies(t *testing.T) {
	for route, body := range map[string]any{
		"/close-incident": incidentTarget{"a"},
		"/kick":           target{"a"}, "/forget": target{"a"}, "/set-timeout": timeoutChange{target{"a"}, new(int64)},
		"/locks/{name}/acquire": lockwire.Acquire{RequestID: "a"}, "/locks/{name}/renew": lockwire.Claim{}, "/locks/{name}/release": lockwire.Claim{},
	} {
		data, err := json.Marshal(body)
		require.NoError(t, err)
		conforms(t, loadSpec(t).Paths[route]["post"].RequestBody.Content["application/json"].Schema, data)
	}
}

func TestSpecHasTheAuditsWords(t *testing.T) {
	schemas := loadSpec(t).Components.Schemas
	assert.Equal(t, fmt.Sprint(storage.States()), fmt.Sprint(schemas["State"].Enum))
	assert.Equal(t, fmt.Sprint(storage.TimeoutKinds()), fmt.Sprint(schemas["TimeoutKind"].Enum))
	assert.Equal(t, fmt.Sprint(storage.RefusalReasons()), fmt.Sprint(schemas["RefusalReason"].Enum))
	assert.Equal(t, fmt.Sprint(storage.ActionKinds()), fmt.Sprint(schemas["ActionKind"].Enum))
	assert.Equal(t, fmt.Sprint(storage.EndReasons()), strings.Replace(fmt.Sprint(schemas["EndReason"].Enum), " <nil>", "", 1))
}
