//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"
)

// A table gathers each contender's figures over the rounds.
type table struct {
	contenders, metrics []string
	samples             map[cell][]float64
}

type cell struct{ metric, contender string }

func (t *table) add(metric, contender string, value float64) {
	if t.samples == nil {
		t.samples = map[cell][]float64{}
	}
	if !slices.Contains(t.metrics, metric) {
		t.metrics = append(t.metrics, metric)
	}
	t.samples[cell{metric, contender}] = append(t.samples[cell{metric, contender}], value)
}

// print gives each median, its range, and its ratio to the first contender's.
// A last column compares serve with Mosquitto.
func (t *table) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	defer w.Flush()
	for _, c := range t.contenders {
		fmt.Fprint(w, "\t", c)
	}
	if slices.Contains(t.contenders, serve) && slices.Contains(t.contenders, mosquitto) {
		fmt.Fprint(w, "\t", serve, " / ", mosquitto)
	}
	fmt.Fprintln(w)
	for _, metric := range t.metrics {
		fmt.Fprint(w, metric)
		var base float64
		for i, c := range t.contenders {
			samples := t.samples[cell{metric, c}]
			if fmt.Fprint(w, "\t"); samples == nil {
				continue
			}
			median := percentile(samples, 50)
			fmt.Fprintf(w, "%s (%s–%s)", round(median), round(slices.Min(samples)), round(slices.Max(samples)))
			if i == 0 {
				base = median
			} else if base > 0 {
				fmt.Fprintf(w, " %.2f×", median/base)
			}
		}
		ours, theirs := t.samples[cell{metric, serve}], t.samples[cell{metric, mosquitto}]
		if ours != nil && theirs != nil && percentile(theirs, 50) > 0 {
			fmt.Fprintf(w, "\t%.2f×", percentile(ours, 50)/percentile(theirs, 50))
		}
		fmt.Fprintln(w)
	}
}

// round keeps three digits, or all of a whole number.
func round(v float64) string {
	if math.Abs(v) >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

func percentile[T cmp.Ordered](samples []T, p int) T {
	slices.Sort(samples)
	return samples[(len(samples)-1)*p/100]
}
