// Package keepalive finds the connections, or anything else, that have gone
// silent.
//
// A [Wheel] gives each entry a timeout of its own and calls back when one runs
// out. It is built for touches that outnumber expiries a thousand to one: a
// touch writes one word, and the entry is refiled only when its old deadline
// comes up. It never fires early, and it does not hold a pause of the process
// against the entries it watches.
//
// An [LRU] is for the simpler case in which everything shares one timeout and
// the oldest entry may have to make room. It has no goroutine; its owner sweeps.
//
// Both use the monotonic clock only. For a handful of timeouts that are rarely
// reset, a [time.Timer] each is simpler.
package keepalive
