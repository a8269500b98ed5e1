package storage

import "database/sql"

// A sieve writes the records of a batch that the database has refused, and leaves
// out those that it will never take, such as one that breaks a constraint which an
// operator has added.
type sieve struct {
	db      Database
	refused int64
	reason  error // for the first
}

// sift has write store the records. With a nil sieve that is one call. Otherwise it
// halves whatever is refused until the records at fault stand alone.
func sift[R any](s *sieve, tx *sql.Tx, records []R, write func([]R) error) error {
	if s == nil || len(records) == 0 {
		return write(records)
	}
	if _, err := tx.Exec("SAVEPOINT sieve"); err != nil {
		return err
	}
	refusal := write(records)
	if refusal == nil {
		_, err := tx.Exec("RELEASE sieve")
		return err
	}
	if !s.db.Refuses(refusal) {
		return refusal
	}
	if _, err := tx.Exec("ROLLBACK TO sieve; RELEASE sieve"); err != nil {
		return err
	}
	if len(records) == 1 {
		s.refused++
		if s.reason == nil {
			s.reason = refusal
		}
		return nil
	}
	half := len(records) / 2
	if err := sift(s, tx, records[:half], write); err != nil {
		return err
	}
	return sift(s, tx, records[half:], write)
}

// count returns how many records s has left out.
func (s *sieve) count() int64 {
	if s == nil {
		return 0
	}
	return s.refused
}
