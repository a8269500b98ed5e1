package report

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"io"
	"strconv"
	"strings"
)

// bufferSize is that of a Linux pipe.
const bufferSize = 64 << 10

// JSON streams rows as an array with one object on each line. After an error
// the array stays unclosed, so that a part cannot pass for the whole.
func JSON[T any](w io.Writer, columns []Column[T], rows Rows[T]) error {
	out := bufio.NewWriterSize(w, bufferSize)
	line, separator := []byte("["), "\n{"
	for row, err := range rows {
		if err != nil {
			return err
		}
		for _, c := range columns {
			line = append(line, separator...)
			line = append(append(append(line, '"'), c.Name...), `":`...)
			line = c.Value(&row).appendJSON(line)
			separator = ","
		}
		if _, err := out.Write(append(line, '}')); err != nil {
			return err
		}
		line, separator = line[:0], ",\n{"
	}
	if _, err := out.Write(append(line, "\n]\n"...)); err != nil {
		return err
	}
	return out.Flush()
}

func (v Value) appendJSON(b []byte) []byte {
	switch v.kind {
	case null:
		return append(b, "null"...)
	case text:
		quoted, _ := json.Marshal(v.text) // cannot fail on a string
		return append(b, quoted...)
	case boolean:
		return strconv.AppendBool(b, v.n != 0)
	case instant:
		return v.time().AppendFormat(b, `"2006-01-02T15:04:05.000Z"`)
	default:
		return strconv.AppendInt(b, v.n, 10)
	}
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
		return v.time().Format("2006-01-02 15:04:05.000")
	default:
		return strconv.FormatInt(v.n, 10)
	}
}

// isFormula looks past leading white space, as some spreadsheets do.
func isFormula(s string) bool {
	return strings.IndexAny(strings.TrimSpace(s), "=+-@") == 0
}
