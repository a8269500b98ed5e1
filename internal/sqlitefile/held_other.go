//go:build !linux

package sqlitefile

func (Held) sameInode() bool { return false }
