package broker

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/logging"
	"github.com/keepwatch/keepwatch/storage/postgres"
)

// Check reports the first thing that would keep a broker from starting with cfg,
// as far as that shows without binding, creating or connecting to anything.
func Check(cfg *config.Config, log logging.Loggers) error {
	_, err := loadReloadable(cfg, log)
	err = cmp.Or(err, cfg.Blame("db", checkDatabase(cfg.DB)), cfg.Blame("persistence", checkPath(cfg.StateFile())))
	for i, l := range cfg.Listeners {
		err = cmp.Or(err, cfg.Blame(fmt.Sprintf("listeners[%d].path", i), checkPath(l.Path)))
	}
	return err
}

func checkDatabase(db config.Database) error {
	if db.Shared() {
		_, err := postgres.Name(string(db))
		return err
	}
	return checkPath(config.Path(db))
}

// checkPath reports why there could be no file at path. An empty one passes.
func checkPath(path config.Path) error {
	if info, err := os.Stat(string(path)); err == nil && info.IsDir() {
		return errors.New("want a file, not a directory")
	}
	dir := filepath.Dir(string(path))
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return fmt.Errorf("want a file in a directory that exists, and %s is not one", dir)
	}
	return nil
}
