package presence

// ReleaseLocked parts a session from its device without a change of state, since
// another connection stands for the device from now on.
// successorIsHere says that it is this broker's.
func (t *Table) ReleaseLocked(s *Session, successorIsHere bool) {
	if s.device != nil {
		t.detachChildren(s, s.Lease.DescribeLocked(), successorIsHere)
		t.stopDataWatch(s)
		s.unlink()
	}
}
