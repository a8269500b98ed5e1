package broker

import (
	"errors"
	"iter"
	"reflect"

	mqtt "github.com/mochi-mqtt/server/v2"
)

// hooksOf returns a server's hooks, those that are added later too. It reads the
// only private part of mochi that keepwatch touches.
func hooksOf(server *mqtt.Server) (*mqtt.Hooks, error) {
	field := reflect.ValueOf(server).Elem().FieldByName("hooks")
	if !field.IsValid() || field.Type() != reflect.TypeFor[*mqtt.Hooks]() {
		return nil, errors.New("this version of mochi keeps its hooks elsewhere: use the one in keepwatch's go.mod")
	}
	if field.IsNil() {
		return nil, errors.New("the server has not been set up: make it with mqtt.New")
	}
	return (*mqtt.Hooks)(field.UnsafePointer()), nil
}

// others yields the hooks that provide a call, but for the broker's own. That one
// thus hears only of what mochi does.
func (b *Broker) others(call byte) iter.Seq[mqtt.Hook] {
	return func(yield func(mqtt.Hook) bool) {
		for _, h := range b.hooks.GetAll() {
			if h != mqtt.Hook(b.mochi) && h.Provides(call) && !yield(h) {
				return
			}
		}
	}
}
