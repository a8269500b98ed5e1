package persist

import (
	"database/sql"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

// A table says how one kind of record is stored.
type table[K comparable, R any] struct {
	name   string
	key    key[K]
	fields func(*row, *R)
}

// A key says how a table's rows are found.
type key[K any] struct {
	where   string
	fields  func(*row, *K)   // the arguments of where
	compare func(a, b K) int // in the order of the pages, so that each is visited once
}

func (t *table[K, R]) write(tx *transaction, changes durable.Table[K, R]) {
	if len(changes) == 0 {
		return
	}
	var deleted, written []K
	for key, change := range changes {
		if change.Record == nil {
			deleted = append(deleted, key)
		} else {
			written = append(written, key)
		}
	}
	slices.SortFunc(deleted, t.key.compare)
	slices.SortFunc(written, t.key.compare)

	tx.execEach(len(deleted), t.deleteRows, func(r *row, i int) { t.key.fields(r, &deleted[i]) })
	tx.execEach(len(written), t.replaceRows, func(r *row, i int) {
		start := len(r.values)
		t.fields(r, changes[written[i]].Record)
		r.values = append(r.values, r.checksum(r.values[start:]))
	})
}

func (t *table[K, R]) deleteRows(rows int, _ []any) string {
	return "DELETE FROM " + t.name + " WHERE " + list(t.key.where, " OR ", rows)
}

func (t *table[K, R]) replaceRows(rows int, first []any) string {
	params := make([]string, len(first))
	for i, value := range first {
		params[i] = "?"
		if _, isBlob := value.([]byte); isBlob {
			params[i] = "ifnull(?, x'')"
		}
	}
	return "REPLACE INTO " + t.name + " VALUES " + list("("+strings.Join(params, ",")+")", ",", rows)
}

func list(item, separator string, n int) string { return item + strings.Repeat(separator+item, n-1) }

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

// emptyBlob is bound as NULL. A row with nothing but numbers and empty values would
// otherwise send the driver down its slow path.
var emptyBlob any = []byte(nil)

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
