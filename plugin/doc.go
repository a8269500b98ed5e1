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
// The hook turns mochi's own keepalive off and takes its place. To do that it
// replaces each accepted client's Net.Conn; [Transport] returns the original.
//
// Use [Hook.Kick] to end a session. mochi's DisconnectClient is recorded too,
// but it loses the will if it lands while a packet is being handled.
package plugin
