package persist

import (
	"database/sql"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

// A table says how one kind of record is stored.
type table[K comparable, R any] struct {
	name, where string
	key         func(K) []any    // the arguments of where
	compare     func(a, b K) int // in the order of the pages, so that each is visited once
	fields      func(*row, *R)
}

func (t *table[K, R]) write(tx *transaction, changes durable.Table[K, R]) {
	if len(changes) == 0 {
		return
	}
	var (
		r      row
		insert string
		remove = "DELETE FROM " + t.name + " WHERE " + t.where
	)
	for _, key := range slices.SortedFunc(maps.Keys(changes), t.compare) {
		record := changes[key].Record
		if record == nil {
			tx.exec(remove, t.key(key)...)
			continue
		}
		r.values = r.values[:0]
		t.fields(&r, record)
		r.values = append(r.values, r.checksum(r.values))
		if insert == "" {
			insert = "REPLACE INTO " + t.name + " VALUES (?" + strings.Repeat(", ?", len(r.values)-1) + ")"
		}
		tx.exec(insert, r.values...)
	}
}

// read appends every record, in order of the primary key if that is an id.
func (t *table[K, R]) read(db *sql.DB, records *[]R) error {
	rows, err := db.Query("SELECT * FROM " + t.name)
	if err != nil {
		return err
	}
	defer rows.Close()

	var r row
	t.fields(&r, new(R)) // to count them
	n := len(r.values)
	values, targets := make([]any, n+1), make([]any, n+1)
	for i := range values {
		targets[i] = &values[i]
	}
	for r.reading = true; rows.Next(); {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		if values[n] != r.checksum(values[:n]) {
			return fmt.Errorf("row %d of table %s does not match its checksum", len(*records)+1, t.name)
		}
		r.values = values
		*records = append(*records, *new(R))
		t.fields(&r, &(*records)[len(*records)-1])
	}
	return rows.Err()
}

// A row carries a record's fields to or from SQLite, so that one list of them
// serves both ways. Its values are of the types int64, string and []byte.
type row struct {
	reading bool
	values  []any // when reading, those that are left
	scratch []byte
}

func next[V any](r *row) V {
	v, _ := r.values[0].(V) // the checksum has vouched for the type
	r.values = r.values[1:]
	return v
}

func number[N byte | uint16 | int32 | uint32 | int64](r *row, field *N) {
	if r.reading {
		*field = N(next[int64](r))
	} else {
		r.values = append(r.values, int64(*field))
	}
}

func blob[B string | []byte](r *row, field *B) {
	switch {
	case r.reading:
		*field = B(next[[]byte](r))
	case len(*field) == 0:
		r.values = append(r.values, emptyBlob)
	default:
		r.values = append(r.values, []byte(*field))
	}
}

var emptyBlob any = []byte{} // since nil is NULL

func (r *row) text(field *string) {
	if r.reading {
		*field = next[string](r)
	} else {
		r.values = append(r.values, *field)
	}
}

func (r *row) flag(field *bool) {
	switch {
	case r.reading:
		*field = next[int64](r) != 0
	case *field:
		r.values = append(r.values, int64(1))
	default:
		r.values = append(r.values, int64(0))
	}
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers the type, length and content of each value. SQLite checks only
// the structure of its pages, and would hand out a payload that has rotted.
func (r *row) checksum(values []any) int64 {
	b := r.scratch[:0]
	for _, value := range values {
		switch v := value.(type) {
		case int64:
			b = binary.AppendVarint(append(b, 'i'), v)
		case string:
			b = append(binary.AppendUvarint(append(b, 't'), uint64(len(v))), v...)
		case []byte:
			b = append(binary.AppendUvarint(append(b, 'b'), uint64(len(v))), v...)
		}
	}
	r.scratch = b
	return int64(crc32.Checksum(b, castagnoli))
}
