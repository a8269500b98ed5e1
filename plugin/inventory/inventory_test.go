package inventory_test

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/keepwatch/keepwatch/plugin/inventory"
)

const sample = "client_id,name,group,Floor No\ngw-2,Датчик,site-a,3\n007,\"Door, front\",,\ngw,,site-b,1\n"

var sampleLines = []string{"007|Door, front||map[]", "gw||site-b|map[floor_no:1]", "gw-2|Датчик|site-a|map[floor_no:3]"}

func lines(inv *inventory.Inventory) (all []string) {
	for d := range inv.All() {
		all = append(all, fmt.Sprintf("%s|%s|%s|%v", d.ClientID, d.Name, d.Group, maps.Collect(d.Labels.All())))
	}
	return all
}

func separated(sep string) string {
	return strings.Replace(strings.ReplaceAll(sample, ",", sep), "Door"+sep, "Door,", 1)
}

func spreadsheetForms() map[string]string {
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(separated("\t"), "\n", "\r\n"))
		return text
	}
	return map[string]string{
		"plain":           sample,
		"semicolons":      separated(";"),
		"tabs":            separated("\t"),
		"spaces":          separated(",  "),
		"byte-order mark": "\uFEFF" + sample,
		"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(sample, "\n", "\r"),
		"UTF-16LE":        utf16(unicode.LittleEndian),
		"UTF-16BE":        utf16(unicode.BigEndian),
		"sep line":        "sep=:\n" + separated(":"),
		"title":           "Fleet; \"2027\", by client_id\n,,,\n\n" + sample,
		"headings":        strings.Replace(sample, "client_id,name,group", " Client ID ,NAME,Group\u00a0", 1),
		"blank rows":      strings.ReplaceAll(sample, "\n", "\n\n,,,\n \n"),
		"empty columns":   strings.ReplaceAll(sample, "\n", ",,\n"),
		"short rows":      strings.Replace(sample, ",,\n", "\n", 1),
		"wrapped cell":    strings.Replace(sample, "Door, front", "Door,\nfront", 1),
		"joined files":    strings.Replace(sample, "gw,,", "\uFEFFclient_id,name,group,Floor No\ngw,,", 1),
		"other order":     ",floor-no,group,ClientId,name\n0,3,site-a,gw-2,Датчик\n1,,,007,\"Door, front\"\n2,1,site-b,gw",
	}
}

func TestEveryFormThatASpreadsheetSavesReadsTheSame(t *testing.T) {
	for form, text := range spreadsheetForms() {
		inv, err := inventory.Read(strings.NewReader(text))
		require.NoError(t, err, form)
		assert.Equal(t, sampleLines, lines(inv), form)
	}
}

func TestABadFileIsAnErrorWithItsLine(t *testing.T) {
	var wide strings.Builder
	for i := range 101 {
		fmt.Fprint(&wide, ",c", i)
	}
	for text, want := range map[string]string{
		"":                                       "no header with the column client_id",
		"id,name\na,b\n":                         "no header with the column client_id",
		"Title\n\nclient_id\nz\na\n\nz\na\n":     `line 7: the client_id z repeats that of line 4`,
		"client_id,name\na,\"x\ny\"\n a ,z\n":    `line 4: the client_id a repeats that of line 2`,
		"client_id\na\n1.2E+14\n":                `line 3: the client_id "1.2E+14" is a number that a spreadsheet has rounded`,
		"client_id;name\r\n8,61234E+14;x\r\n":    `line 2: the client_id "8,61234E+14" is a number`,
		"client_id\n1E+15\n":                     `line 2: the client_id "1E+15" is a number`,
		"client_id,floor\na,1\nTotal,1\n":        "line 3: the row Total looks like a sum",
		"client_id,name\n,Door\n":                "line 2: the client_id is empty",
		"client_id,name\na,Door, front\n":        "line 2: the row has more cells than the header's 2",
		"client_id,name\na,\"Door\nb,c\n":        "line 2: a quote is out of place",
		"client_id,name\na,b\nc,K\xfchler\n":     "line 3: the text is not valid UTF-8",
		"\uFEFFclient_id,Gr\xf6\xdfe\n":          "line 1: the text is not valid UTF-8",
		"c\x00l\x00i\x00":                        "line 1: the text is not valid UTF-8",
		"client_id\n\"a\nb\"\n":                  "line 2: the client_id \"a\\nb\" has a line break",
		"client_id,Name,name\n":                  `line 1: there are two columns named name`,
		"client_id" + wide.String():              "line 1: there are more than 100 labels",
		"client_id\n" + strings.Repeat("x", 2e3): "line 2: the client_id is longer than 1024 bytes",
		"client_id\n" + strings.Repeat(",", 7e4): "line 2 is longer than 64 KiB",
	} {
		_, err := inventory.Read(strings.NewReader(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestIDsThatOnlyResembleRoundedNumbersAreKept(t *testing.T) {
	inv, err := inventory.Read(strings.NewReader("client_id\n12E4\n1E14\n1.2\n861234567890123\n1e-5\n"))
	require.NoError(t, err)
	assert.Equal(t, 5, inv.Len())
}

func TestLookup(t *testing.T) {
	inv, err := inventory.Read(strings.NewReader(sample))
	require.NoError(t, err)
	d, listed := inv.Lookup("gw-2")
	require.True(t, listed)
	assert.Equal(t, []string{"Датчик", "3", ""}, []string{d.Name, d.Labels.Get("Floor No"), d.Labels.Get("model")})
	for _, id := range []string{"", "g", "gw-", "GW", "gw\x00", "7", "zz"} {
		assert.False(t, inv.Has(id), id)
	}
	assert.Zero(t, testing.AllocsPerRun(10, func() { inv.Lookup("gw") }))

	var none *inventory.Inventory
	assert.False(t, none.Has("gw"))
	assert.Empty(t, lines(none))
}

func TestNew(t *testing.T) {
	devices := []inventory.Device{
		{ClientID: "b", Labels: inventory.LabelsOf(map[string]string{"Model": "x", "floor": ""})},
		{ClientID: "a", Name: "Door", Labels: inventory.LabelsOf(map[string]string{"floor": "2"})},
	}
	inv, err := inventory.New(slices.Values(devices))
	require.NoError(t, err)
	assert.Equal(t, []string{"a|Door||map[floor:2]", "b|||map[model:x]"}, lines(inv))

	_, err = inventory.New(slices.Values(append(devices, inventory.Device{ClientID: "b"})))
	assert.EqualError(t, err, `device 3: the client_id b repeats that of device 1`)
}

// Whatever is accepted can be looked up, and survives a trip through New.
func FuzzRead(f *testing.F) {
	for _, text := range spreadsheetForms() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		inv, err := inventory.Read(strings.NewReader(text))
		if err != nil {
			return
		}
		for d := range inv.All() {
			found, _ := inv.Lookup(d.ClientID)
			require.Equal(t, d, found)
		}
		again, err := inventory.New(inv.All())
		require.NoError(t, err)
		require.Equal(t, lines(inv), lines(again))
	})
}

// The target is under 3 s.
func BenchmarkReadAMillionRows(b *testing.B) {
	var file bytes.Buffer
	_, _ = io.WriteString(&file, "client_id,name,group,floor,model\r\n")
	w := csv.NewWriter(&file)
	w.UseCRLF = true
	for _, n := range rand.New(rand.NewPCG(1, 2)).Perm(1_000_000) {
		_ = w.Write([]string{fmt.Sprintf("sensor-%07d", n), fmt.Sprint("Kühlraum ", n), fmt.Sprint("site-", n%1000), fmt.Sprint(n % 9), "TH-200"})
	}
	w.Flush()
	b.ReportAllocs()
	for b.Loop() {
		inv, err := inventory.Read(bytes.NewReader(file.Bytes()))
		require.NoError(b, err)
		require.Equal(b, 1_000_000, inv.Len())
	}
}
