package presence

// ReleaseLocked parts a session from its device without a change of state, since
// another connection stands for the device from now on.
func (t *Table) ReleaseLocked(s *Session) {
	if s.device != nil {
		t.stopDataWatch(s)
		s.unlink()
	}
}
