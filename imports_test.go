package keepwatch_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module   = "github.com/keepwatch/keepwatch/"
	shoutrrr = "github.com/nicholas-fedor/shoutrrr"
)

// forbidden says what each part must not link, directly or through others. A part is
// a package and those below it, or with "=" in front that package alone.
var forbidden = map[string][]string{
	"=keepalive": {"github.com", "golang.org", "database/sql"},
	"keepalive":  {module + "storage", module + "plugin", module + "cmd", "github.com/mochi-mqtt", "database/sql"},
	"storage":    {module + "plugin", module + "cmd", "github.com/mochi-mqtt"},
	"=storage":   {module + "storage/analysis", "github.com/jackc", "github.com/mattn/go-sqlite3"},
	"internal":   {module + "plugin", module + "cmd"},
	"plugin":     {module + "cmd", "github.com/spf13", "github.com/jackc"},
	"=plugin":    {module + "plugin/listener", module + "plugin/alert", shoutrrr, "github.com/prometheus", "github.com/mattn/go-sqlite3"},

	"=plugin/alert":             {shoutrrr, module + "plugin/alert/webhook", module + "plugin/alert/alertmanager", "github.com/prometheus"},
	"plugin/alert/webhook":      {shoutrrr},
	"plugin/alert/alertmanager": {shoutrrr, "github.com/prometheus"},
	"plugin/api":                {shoutrrr},
	"plugin/metrics":            {shoutrrr},

	"storage/sqlite":           {"github.com/jackc"},
	"plugin/listener":          {module + "storage/analysis", module + "storage/sqlite", module + "plugin/internal/lease"},
	"plugin/internal/lease":    {module + "plugin/internal/stock", module + "plugin/listener"},
	"plugin/internal/presence": {"github.com/mochi-mqtt", module + "plugin/internal/lease"},
}

func within(pkg, part string) bool { return pkg == part || strings.HasPrefix(pkg, part+"/") }

func TestImportsPointOneWay(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...").Output()
	require.NoError(t, err)
	for part, banned := range forbidden {
		name, alone := strings.CutPrefix(part, "=")
		found := false
		for line := range strings.Lines(string(out)) {
			fields := strings.Fields(line)
			pkg, deps := fields[0], fields[1:]
			if !within(pkg, module+name) || alone && pkg != module+name {
				continue
			}
			found = true
			for _, dep := range deps {
				assert.False(t, slices.ContainsFunc(banned, func(b string) bool { return within(dep, b) }), "%s links %s", pkg, dep)
			}
		}
		assert.True(t, found, "there is no package %s", name)
	}
}
