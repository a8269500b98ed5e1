package presence

// Relayed notes a message of a session that may be about a child. No rule makes children yet.
func (t *Table) Relayed(*Session, string) {}
