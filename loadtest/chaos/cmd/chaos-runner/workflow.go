package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/rekindle-vm/rekindle/guest/request"
	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
)

func (g guest) Wait(ids []string) (states []string, _ error) {
	children, err := g.Guest.Wait(ids...)
	for _, child := range children {
		states = append(states, child.State)
	}
	return states, translate(err)
}

func (g guest) Spawn(key string, file []byte) (string, error) {
	id, err := g.Guest.Spawn(key, file)
	return id, translate(err)
}

func (g guest) Fetch(id, name, dest string) error { return translate(g.Guest.Fetch(id, name, dest)) }

func (g guest) Receive(name string, timeout time.Duration) (string, error) {
	signal, err := g.Guest.Receive(name, cmp.Or(timeout, sim.Forever))
	if errors.Is(err, request.ErrTimedOut) {
		return worker.TimedOut, nil
	}
	return string(signal), translate(err)
}

func (g guest) SleepFor(d time.Duration) error { return translate(g.Guest.SleepFor(d)) }

func translate(err error) error {
	if errors.Is(err, sim.ErrTerminated) {
		return worker.ErrTerminated
	}
	return err
}
