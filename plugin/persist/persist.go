// Package persist keeps a server's MQTT state in a SQLite file: retained messages,
// persistent sessions with their queues, and wills that must outlive a crash.
//
//	err := listener.Attach(server, limits, l)
//	...
//	err = persist.Attach(server, "state.db")
//
// A client's packet is acknowledged once what it changed is on the disk, and clients
// share commits. It works only with keepwatch's listeners, and needs cgo. See
// docs/persistence.md.
package persist

import (
	"errors"
	"fmt"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/keepwatch/keepwatch/plugin/internal/durable"
	"github.com/keepwatch/keepwatch/plugin/internal/link"
)

// Attach restores the state in the file at path, and keeps it there until the server
// is closed. Call it after listener.Attach and all other hooks, and before the server
// serves.
//
// It creates the file if need be, readable only by its owner, and migrates one of
// mochi's bolt hook. It refuses a file that is in use, is damaged, belongs to another
// program or was written by a newer keepwatch, and leaves that untouched.
func Attach(server *mqtt.Server, path string) error {
	_, err := Open(server, path)
	return err
}

// A Store is a file that is attached to a server. It is safe for concurrent use.
type Store struct{ writer *writer }

// Open is [Attach] for a program that wants to know how the file is doing.
func Open(server *mqtt.Server, path string) (*Store, error) {
	keeper, ok := link.FindHook[durable.Keeper](server)
	if !ok {
		return nil, errors.New("MQTT state is kept only for keepwatch's listeners: call listener.Attach first")
	}
	f, journal, err := restore(path, keeper, server.Log)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	s := &Store{startWriter(f, journal, server.Log.With("file", path))}
	if err := server.AddHook(&hook{store: s}, nil); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Err returns why the file cannot be written, or nil while it can. Until then,
// nothing that needs the file is acknowledged.
func (s *Store) Err() error { return s.writer.err() }

// Close writes what is left and closes the file. The server's Close does that too,
// but does not return the error, which further calls do.
func (s *Store) Close() error { return s.writer.close() }

// hook is there to be stopped, which mochi does once every connection has ended.
type hook struct {
	mqtt.HookBase
	store *Store
}

func (*hook) ID() string    { return "keepwatch-persist" }
func (h *hook) Stop() error { return h.store.Close() }
