// Package bench measures keepwatch beside its peers. It is a module of its own,
// so that they stay out of keepwatch's dependencies.
package bench
