package presence

// LenLocked returns the number of known devices.
func (t *Table) LenLocked() int { return len(t.devices) }

// SetObserveOnly replaces [Config.ObserveOnly].
func (t *Table) SetObserveOnly(on bool) {
	t.line.Lock()
	defer t.line.Unlock()
	t.config.ObserveOnly = on
}
