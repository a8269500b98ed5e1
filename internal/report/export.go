package report

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"time"
)

// bufferSize is that of a Linux pipe.
const bufferSize = 64 << 10

// JSON streams rows as an array with one object on each line. After an error
// the array stays unclosed, so that a part cannot pass for the whole.
func JSON[T any](w io.Writer, columns []Column[T], rows Rows[T]) error {
	out := bufio.NewWriterSize(w, bufferSize)
	line, separator := []byte("["), "\n"
	for row, err := range rows {
		if err != nil {
			return err
		}
		line = AppendObject(append(line, separator...), columns, &row)
		if _, err := out.Write(line); err != nil {
			return err
		}
		line, separator = line[:0], ",\n"
	}
	if _, err := out.Write(append(line, "\n]\n"...)); err != nil {
		return err
	}
	return out.Flush()
}

// AppendObject appends row to b as a JSON object, without line breaks.
func AppendObject[T any](b []byte, columns []Column[T], row *T) []byte {
	b = append(b, '{')
	for i, c := range columns {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(append(append(b, '"'), c.Name...), `":`...)
		b = c.Value(row).AppendJSON(b)
	}
	return append(b, '}')
}

// MarshalJSON spells v as [JSON] does.
func (v Value) MarshalJSON() ([]byte, error) { return v.AppendJSON(nil), nil }

// AppendJSON appends v as [JSON] spells it.
func (v Value) AppendJSON(b []byte) []byte {
	switch v.kind {
	case null:
		return append(b, "null"...)
	case text:
		if !strings.ContainsFunc(v.text, mayNeedEscape) {
			return append(append(append(b, '"'), v.text...), '"')
		}
		quoted, _ := json.Marshal(v.text) // cannot fail on a string
		return append(b, quoted...)
	case boolean:
		return strconv.AppendBool(b, v.n != 0)
	case instant:
		return append(v.appendTime(append(b, '"'), 'T'), `Z"`...)
	case share:
		return strconv.AppendFloat(b, float64(v.n)/1e9, 'f', -1, 64)
	case list:
		return append(b, v.text...)
	default:
		return strconv.AppendInt(b, v.n, 10)
	}
}

func mayNeedEscape(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }

// appendTime appends the date, separator and the time to the millisecond. It
// starts from RFC 3339, the one layout that package time has a fast path for.
func (v Value) appendTime(b []byte, separator byte) []byte {
	t := v.time()
	b = t.AppendFormat(b, time.RFC3339)
	b[len(b)-len("T15:04:05Z")] = separator
	ms := t.Nanosecond() / 1e6
	return append(b[:len(b)-len("Z")], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10))
}

// CSV streams a header and rows. Values are spelled as the audit stores them,
// except that text which a spreadsheet would run gets a leading apostrophe.
func CSV[T any](w io.Writer, columns []Column[T], rows Rows[T]) error {
	out := csv.NewWriter(bufio.NewWriterSize(w, bufferSize))
	record := make([]string, len(columns))
	for i, c := range columns {
		record[i] = c.Name
	}
	if err := out.Write(record); err != nil {
		return err
	}
	for row, err := range rows {
		if err != nil {
			return err
		}
		for i, c := range columns {
			record[i] = c.Value(&row).csv()
		}
		if err := out.Write(record); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

func (v Value) csv() string {
	switch v.kind {
	case null:
		return ""
	case text:
		if isFormula(v.text) {
			return "'" + v.text
		}
		return v.text
	case instant:
		return string(v.appendTime(make([]byte, 0, 32), ' '))
	case share, list:
		return string(v.AppendJSON(nil))
	default:
		return strconv.FormatInt(v.n, 10)
	}
}

// isFormula looks past leading white space, as some spreadsheets do.
func isFormula(s string) bool {
	s = strings.TrimSpace(s)
	return s != "" && strings.IndexByte("=+-@", s[0]) >= 0
}
