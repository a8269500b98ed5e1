package report_test

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/mattn/go-runewidth"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keepwatch/keepwatch/internal/report"
)

type record struct {
	name string
	at   time.Time
}

var columns = []report.Column[record]{
	{Name: "id", Value: func(*record) report.Value { return report.Int(7) }},
	{Name: "name", Heading: "NAME", Value: func(r *record) report.Value { return report.Text(r.name) }},
	{Name: "at", Heading: "AT", Value: func(r *record) report.Value { return report.Time(r.at) }},
	{Name: "took_ms", Heading: "TOOK", Spare: true, Value: func(*record) report.Value { return report.Millis(1504 * time.Millisecond) }},
	{Name: "every_s", Heading: "EVERY", Spare: true, Value: func(*record) report.Value { return report.Seconds(90 * time.Second) }},
	{Name: "ok", Heading: "OK", Value: func(r *record) report.Value { return report.Bool(!r.at.IsZero()) }},
}

var noon = time.Date(2027, 1, 2, 13, 0, 0, 124e6, time.FixedZone("CET", 3600))

type format func(io.Writer, []report.Column[record], report.Rows[record]) error

func table(width int) format {
	return func(w io.Writer, c []report.Column[record], rows report.Rows[record]) error {
		return report.Table(w, c, rows, width)
	}
}

func render(t require.TestingT, f format, records ...record) string {
	var out strings.Builder
	require.NoError(t, f(&out, columns, func(yield func(record, error) bool) {
		for _, r := range records {
			if !yield(r, nil) {
				return
			}
		}
	}))
	return out.String()
}

func TestOneDefinitionServesEveryFormat(t *testing.T) {
	records := []record{{"gw-07", noon}, {"温度計", time.Time{}}}
	assert.Equal(t, `NAME    AT                   TOOK    EVERY  OK
gw-07   2027-01-02 12:00:00  1.504s  1m30s  yes
温度計  -                    1.504s  1m30s  no
`, render(t, table(0), records...))
	assert.Equal(t, `id,name,at,took_ms,every_s,ok
7,gw-07,2027-01-02 12:00:00.124,1504,90,1
7,温度計,,1504,90,0
`, render(t, report.CSV, records...))
	assert.Equal(t, `[
{"id":7,"name":"gw-07","at":"2027-01-02T12:00:00.124Z","took_ms":1504,"every_s":90,"ok":true},
{"id":7,"name":"温度計","at":null,"took_ms":1504,"every_s":90,"ok":false}
]
`, render(t, report.JSON, records...))
}

func TestNoRows(t *testing.T) {
	assert.Empty(t, render(t, table(80)))
	assert.Equal(t, "id,name,at,took_ms,every_s,ok\n", render(t, report.CSV))
	assert.JSONEq(t, "[]", render(t, report.JSON))
}

func TestTableGivesUpSpareColumnsBeforeText(t *testing.T) {
	r := record{"site-a/boiler-room/0042", noon}
	for width, want := range map[int]string{
		64: "site-a/boiler-room/0042  2027-01-02 12:00:00  1.504s  1m30s  yes\n",
		63: "site-a/boiler-room/0042  2027-01-02 12:00:00  1.504s  yes\n",
		41: "site-a/…om/0042  2027-01-02 12:00:00  yes\n",
		38: "site-a…/0042  2027-01-02 12:00:00  yes\n",
	} {
		_, got, _ := strings.Cut(render(t, table(width), r), "\n")
		assert.Equal(t, want, got, "width %d", width)
	}
}

func TestTableThatCannotFitIsStacked(t *testing.T) {
	assert.Equal(t, "NAME  site-a/boiler-room/0042\nAT    2027-01-02 12:00:00\nOK    yes\n\n",
		render(t, table(37), record{"site-a/boiler-room/0042", noon}))
}

func TestBatchesShareAHeaderWhileTheyFitIt(t *testing.T) {
	var text, comma, objects strings.Builder
	for _, emit := range []func([]record) error{
		report.TableLines(&text, columns[1:3], func() int { return 0 }),
		report.CSVLines(&comma, columns[:2]), report.JSONLines(&objects, columns[:2]),
	} {
		for _, batch := range [][]record{nil, {{name: "first"}}, nil, {{name: "b"}}, {{name: "longest"}}} {
			require.NoError(t, emit(batch))
		}
	}
	assert.Equal(t, "NAME   AT\nfirst  -\nb      -\nNAME     AT\nlongest  -\n", text.String())
	assert.Equal(t, "id,name\n7,first\n7,b\n7,longest\n", comma.String())
	assert.Equal(t, `{"id":7,"name":"first"}`+"\n"+`{"id":7,"name":"b"}`+"\n"+`{"id":7,"name":"longest"}`+"\n", objects.String())
}

func TestWrap(t *testing.T) {
	assert.Equal(t, "a bc\nd\nlonger\ne", report.Wrap("a bc d longer e", 4))
	assert.Equal(t, "a  b", report.Wrap("a  b", 0))
}

func TestTableEscapesWhatATerminalWouldObey(t *testing.T) {
	got := render(t, table(0), record{name: "a\x1b[2J\n\u202eb\u009b\xff"}, record{name: "padded "})
	assert.Contains(t, got, `"a\x1b[2J\n\u202eb\u009b\xff"`)
	assert.Contains(t, got, `"padded "`)
}

func TestAnyTextIsPrintedSafely(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := record{name: rapid.String().Draw(t, "name")}

		width := rapid.IntRange(20, 100).Draw(t, "width")
		lines := strings.Split(render(t, table(width), r), "\n")
		require.Contains(t, []int{3, 5}, len(lines), "one row, flat or stacked")
		for _, line := range lines {
			require.LessOrEqual(t, cells(line), width)
			require.False(t, strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }))
		}

		var decoded []struct{ Name string }
		require.NoError(t, json.Unmarshal([]byte(render(t, report.JSON, r)), &decoded))
		require.Equal(t, r.name, decoded[0].Name)
	})
}

func cells(line string) (n int) {
	for _, r := range line {
		n += (&runewidth.Condition{StrictEmojiNeutral: true}).RuneWidth(r)
	}
	return n
}

func TestCSVDisarmsFormulas(t *testing.T) {
	for name, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@A1": "'@A1", "\t =1": "'\t =1",
		"a=1": "a=1", "a,\"b\"\n=1": "a,\"b\"\n=1", "": "",
	} {
		got, err := csv.NewReader(strings.NewReader(render(t, report.CSV, record{name: name}))).ReadAll()
		require.NoError(t, err)
		assert.Equal(t, want, got[1][1])
	}
}

func TestFailedReadIsReported(t *testing.T) {
	broken := errors.New("disk on fire")
	for _, f := range []format{table(0), report.CSV[record], report.JSON[record]} {
		err := f(io.Discard, columns, func(yield func(record, error) bool) {
			_ = yield(record{}, nil) && yield(record{}, broken)
		})
		assert.ErrorIs(t, err, broken)
	}
}

func TestExportStreamsUntilItsReaderLeaves(t *testing.T) {
	r, w := io.Pipe()
	r.Close()
	for _, f := range []format{report.CSV[record], report.JSON[record]} {
		err := f(w, columns, func(yield func(record, error) bool) {
			for range 100_000 {
				if !yield(record{}, nil) {
					return
				}
			}
			t.Error("every row was read before the first was written")
		})
		assert.ErrorIs(t, err, io.ErrClosedPipe)
	}
}
