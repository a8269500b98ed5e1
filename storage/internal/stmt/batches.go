package stmt

import "iter"

// Batches returns the rows of seq, up to size at a time. Each batch is overwritten
// by the next. An error ends the sequence.
func Batches[T any](seq iter.Seq2[T, error], size int) iter.Seq2[[]T, error] {
	return func(yield func([]T, error) bool) {
		batch := make([]T, 0, size)
		for row, err := range seq {
			if err != nil {
				yield(nil, err)
				return
			}
			batch = append(batch, row)
			if len(batch) == size {
				if !yield(batch, nil) {
					return
				}
				batch = batch[:0]
			}
		}
		if len(batch) > 0 {
			yield(batch, nil)
		}
	}
}
