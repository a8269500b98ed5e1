package link

import (
	"errors"
	"reflect"

	mqtt "github.com/mochi-mqtt/server/v2"
)

// Hooks returns a server's hooks, those that are added later too. It reads the only
// private part of mochi that keepwatch touches.
func Hooks(server *mqtt.Server) (*mqtt.Hooks, error) {
	field := reflect.ValueOf(server).Elem().FieldByName("hooks")
	if !field.IsValid() || field.Type() != reflect.TypeFor[*mqtt.Hooks]() {
		return nil, errors.New("this version of mochi keeps its hooks elsewhere: use the one in keepwatch's go.mod")
	}
	if field.IsNil() {
		return nil, errors.New("the server has not been set up: make it with mqtt.New")
	}
	return (*mqtt.Hooks)(field.UnsafePointer()), nil
}

// FindHook returns the first of a server's hooks that is a T.
func FindHook[T any](server *mqtt.Server) (found T, ok bool) {
	hooks, err := Hooks(server)
	if err != nil {
		return found, false
	}
	for _, h := range hooks.GetAll() {
		found, ok = h.(T)
		if ok {
			break
		}
	}
	return found, ok
}
