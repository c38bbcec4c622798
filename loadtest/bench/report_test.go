package bench

import (
	"cmp"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"
)

// sample holds the measurements of one thing.
type sample []float64

func (s sample) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(q*float64(len(s))))-1]
}

func (s sample) median() float64 { return s.quantile(0.5) }

func (s sample) String() string {
	return fmt.Sprintf("%s (%s)", round(s.median()), round(s.quantile(0.99)))
}

func round(x float64) string {
	if x >= 100 {
		return fmt.Sprintf("%.0f", x)
	}
	return fmt.Sprintf("%.3g", x)
}

// interleave takes turns among the measures, so that the host's moods touch them
// alike. The order is shuffled, since each warms the caches for the next. A first
// round does not count.
func interleave(rounds int, measures ...func() float64) []sample {
	samples := make([]sample, len(measures))
	order := rand.New(rand.NewPCG(1, 1))
	for round := range rounds + 1 {
		for _, i := range order.Perm(len(measures)) {
			if value := measures[i](); round > 0 {
				samples[i] = append(samples[i], value)
			}
		}
	}
	return samples
}

// scaled is n, or a tenth of it under -short.
func scaled(n int) int {
	if testing.Short() {
		return max(n/10, 1)
	}
	return n
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

func timed(f func()) float64 {
	began := time.Now()
	f()
	return millis(time.Since(began))
}

// A target bounds a ratio of medians from above, or from below.
type target struct {
	ratio float64
	floor bool
}

func atMost(ratio float64) target  { return target{ratio, false} }
func atLeast(ratio float64) target { return target{ratio, true} }

func (t target) verdict(ratio float64) string {
	bound, holds := "at most", ratio <= t.ratio
	if t.floor {
		bound, holds = "at least", ratio >= t.ratio
	}
	return fmt.Sprintf("%s %gx\t%s", bound, t.ratio, map[bool]string{true: "holds", false: "MISSED"}[holds])
}

var comparisons, figures []string

// compare adds a row to the table of targets.
func compare(what string, ours, baseline sample, t target) {
	ratio := ours.median() / baseline.median()
	comparisons = append(comparisons, fmt.Sprintf("%s\t%d\t%s\t%s\t%.3gx\t%s", what, len(ours), ours, baseline, ratio, t.verdict(ratio)))
	log.Print(comparisons[len(comparisons)-1]) // A run that is cut short prints no table.
}

// note adds a row, with tabs between its cells, to the figures that have no target.
func note(format string, args ...any) { figures = append(figures, fmt.Sprintf(format, args...)) }

func TestMain(m *testing.M) {
	// Tests emulate unless they are told otherwise, and these take the best driver that the host has.
	if err := os.Setenv("REKINDLE_TEST_DRIVER", cmp.Or(os.Getenv("REKINDLE_TEST_DRIVER"), "auto")); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if len(comparisons) > 0 {
		printTable(append([]string{"what\tsamples\tmedian (p99)\tbaseline (p99)\tratio\ttarget\t"}, comparisons...))
	}
	printTable(figures)
}

func printTable(rows []string) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprint(table, "\n", row) // Flush reports it.
	}
	if len(rows) > 0 {
		_, _ = fmt.Fprintln(table)
	}
	if err := table.Flush(); err != nil {
		log.Fatal(err)
	}
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
