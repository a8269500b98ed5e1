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
	failures            []string
}

type cell struct{ metric, contender string }

// add takes the outcome of one run.
func (t *table) add(contender string, figures []figure, err error) {
	if t.samples == nil {
		t.samples = map[cell][]float64{}
	}
	for _, f := range figures {
		if !slices.Contains(t.metrics, f.Metric) {
			t.metrics = append(t.metrics, f.Metric)
		}
		t.samples[cell{f.Metric, contender}] = append(t.samples[cell{f.Metric, contender}], f.Value)
	}
	if err != nil {
		t.failures = append(t.failures, fmt.Sprintf("%s FAILED: %v", contender, err))
	}
}

// print gives each median, its range, and its ratio to the first contender's.
// A last column compares serve with Mosquitto. The runs that failed follow.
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
			fmt.Fprint(w, "\t")
			if samples == nil {
				continue
			}
			median := percentile(samples, 50)
			fmt.Fprint(w, round(median))
			if len(samples) > 1 {
				fmt.Fprintf(w, " (%s–%s)", round(slices.Min(samples)), round(slices.Max(samples)))
			}
			if i == 0 {
				base = median
			} else if base > 0 {
				fmt.Fprintf(w, " %.2f×", median/base)
			}
		}
		ours, theirs := t.samples[cell{metric, serve}], t.samples[cell{metric, mosquitto}]
		fmt.Fprint(w, "\t")
		if ours != nil && theirs != nil && percentile(theirs, 50) > 0 {
			fmt.Fprintf(w, "%.2f×", percentile(ours, 50)/percentile(theirs, 50))
		}
		fmt.Fprintln(w)
	}
	for _, failure := range t.failures {
		fmt.Fprintln(w, failure)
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
