package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/fleet"
)

const (
	sampleEvery   = 5 * time.Second
	fewestSamples = 24

	// Flat is a tenth more, plus what garbage collection and connection pools swing by.
	memorySlack = 4 << 20
	filesSlack  = 16
)

// gauge samples what one daemon holds.
type gauge struct {
	node          *fleet.Node
	memory, files series
}

func (g *gauge) watch(ctx context.Context, end time.Time) error {
	for time.Now().Before(end) && fleet.Sleep(ctx, sampleEvery) {
		usage, err := g.node.Usage()
		if err != nil {
			return err
		}
		g.memory, g.files = append(g.memory, usage.Memory), append(g.files, int64(usage.Files))
	}
	return nil
}

func (g *gauge) flat() (err error) {
	if !g.memory.flat(memorySlack) {
		err = fmt.Errorf("the memory of %s grows", g.node.Name)
	}
	if !g.files.flat(filesSlack) {
		err = errors.Join(err, fmt.Errorf("the open files of %s grow", g.node.Name))
	}
	return err
}

func (g *gauge) String() string {
	var mib []float64
	for _, bytes := range g.memory.medians() {
		mib = append(mib, float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%s, median by quarter: %.1f MiB, %d open files", g.node.Name, mib, g.files.medians())
}

// series is samples in the order of time.
type series []int64

// medians returns the median of each quarter.
func (s series) medians() (medians [4]int64) {
	for i := range medians {
		quarter := slices.Sorted(slices.Values(s[len(s)*i/4 : len(s)*(i+1)/4]))
		medians[i] = quarter[len(quarter)/2]
	}
	return medians
}

// flat compares the last quarter with the second. The first is for warming up.
func (s series) flat(slack int64) bool {
	m := s.medians()
	return m[3] <= m[1]+m[1]/10+slack
}
