package config

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhereStateIsKept(t *testing.T) {
	const shared = "KEEPWATCH_DB=postgres://db/fleet"
	for want, env := range map[Path][]string{
		"state.db":              nil,
		"/data/state.db":        {"KEEPWATCH_DB=/data/keepwatch.db", "STATE_DIRECTORY=/var/lib/k"},
		"/data/a.state.db":      {"KEEPWATCH_DB=/data/a.db", "KEEPWATCH_NODE=b"},
		"state.state.db":        {"KEEPWATCH_DB=state.db"},
		"edge-1.state.db":       {shared, "KEEPWATCH_NODE=edge-1"},
		"..%2Fa%3Ab.state.db":   {shared, "KEEPWATCH_NODE=../a:b"},
		"/var/lib/k/state.db":   {shared, "STATE_DIRECTORY=/var/lib/k:/var/lib/other"},
		"/var/lib/k/a.state.db": {shared, "STATE_DIRECTORY=/var/lib/k", "KEEPWATCH_NODE=a"},
		"mine":                  {"KEEPWATCH_PERSISTENCE=mine"},
		"./none":                {"KEEPWATCH_PERSISTENCE=./none"},
		"":                      {"KEEPWATCH_PERSISTENCE=none"},
	} {
		assert.Equal(t, want, load(t, Sources{Env: env}).StateFile(), env)
	}

	c := load(t, file(t, "persistence: mine"))
	assert.EqualValues(t, filepath.Join(filepath.Dir(c.File), "mine"), c.StateFile())
	assert.Empty(t, load(t, file(t, "persistence: none")).StateFile())
	_, err := Load(file(t, "persistence: false"))
	assert.ErrorContains(t, err, "k.yaml:1: persistence: want a file name, or none")
}
