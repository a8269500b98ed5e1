// Package plugin is a mochi-mqtt hook that disconnects silent devices, and
// keeps a record of every session and why it ended.
//
//	store, err := sqlite.Open("keepwatch.db")
//	...
//	defer store.Close()
//	hook := new(plugin.Hook)
//	err = server.AddHook(hook, &plugin.Options{Server: server, Store: store})
//
// Add it before other hooks, so that it hears a packet before they spend time
// on it. It grants no access: the server still needs an auth hook.
//
// Start with [Options]. [Hook.Subscribe] delivers each [Event]. [Hook.Sessions] and
// [Hook.Devices] say who is there, and [Hook.Kick] ends a session. The methods whose
// names begin with On are for mochi to call.
//
// The hook works on any listener. Prefer those of package listener, which are exact
// and small; mochi's own have faults that a hook cannot mend. On both, a client's
// Net.Conn is a wrapper, and [Transport] returns the connection inside.
package plugin
