//go:build !cgo

package sqlitefile

func isBusy(error) bool { return false }
