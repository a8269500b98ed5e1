package config

import (
	"errors"
	"net/url"
	"path/filepath"
	"strings"
)

// Persistence is the path of the file of MQTT state, noPersistence, or "" for the default.
type Persistence string

// noPersistence keeps MQTT state only in memory.
const noPersistence Persistence = "none"

const stateName = "state.db"

func parsePersistence(text, dir string) (Persistence, error) {
	switch strings.ToLower(text) {
	case string(noPersistence):
		return noPersistence, nil
	case "true", "yes", "on", "false", "no", "off":
		return "", errors.New("want a file name, or none to keep no MQTT state")
	}
	path, err := parsePath(text, dir)
	if path == Path(noPersistence) { // from ./none
		path = "./" + path
	}
	return Persistence(path), err
}

// StateFile returns where MQTT state is kept, or "" if it is not.
func (c *Config) StateFile() Path {
	switch {
	case c.Persistence == noPersistence:
		return ""
	case c.Persistence != "":
		return Path(c.Persistence)
	case !c.DB.Shared():
		return StateBeside(string(c.DB))
	case c.Node != "": // escaped, so that different names stay different
		return Path(filepath.Join(c.stateDirectory, url.QueryEscape(c.Node)+"."+stateName))
	}
	return Path(filepath.Join(c.stateDirectory, stateName))
}

// StateBeside returns the file of MQTT state that goes with a SQLite audit.
func StateBeside(audit string) Path {
	dir, name := filepath.Split(audit)
	if name == DefaultDB {
		return Path(dir + stateName)
	}
	return Path(dir + strings.TrimSuffix(name, ".db") + "." + stateName)
}
