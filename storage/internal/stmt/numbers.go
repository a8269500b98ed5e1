package stmt

import (
	"strconv"
	"strings"
)

// Numbers is SQL for a list of any length, which placeholders could not be.
func Numbers(ids []int64) string {
	var list []byte
	for _, id := range ids {
		list = append(strconv.AppendInt(list, id, 10), ',')
	}
	return strings.TrimSuffix(string(list), ",")
}
