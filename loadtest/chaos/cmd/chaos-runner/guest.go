package main

import (
	"errors"
	"io"
	"math/rand/v2"
	"path"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/chaos/worker"
	"github.com/rekindle-vm/rekindle/runner/driver/sim"
)

// guest implements [worker.Guest].
type guest struct{ *sim.Guest }

func (g guest) Getenv(name string) string { return g.Env[name] }

func (g guest) Stdout() io.Writer { return g.Guest.Stdout }

func (g guest) Start() (input, state []byte, err error) { return g.Input, g.State, nil }

func (g guest) Heap() *[]byte { return &g.Guest.Heap }

// Allocate now and then has the host kill a guest that is past its first grant.
func (g guest) Allocate(size int) {
	if int64(size) > g.Memory && rand.N(25) == 0 {
		g.HostOOM()
	}
	g.Guest.Allocate(int64(size))
}

func (g guest) Files() (_ worker.Files, err error) {
	files := worker.Files{}
	for _, name := range g.Guest.Files() {
		if path.Dir(name) == path.Dir(worker.GivenPath) {
			continue
		}
		data, readErr := g.ReadFile(name)
		files[path.Base(name)], err = data, errors.Join(err, readErr)
	}
	return files, err
}

// Apply comes just before a checkpoint, so now and then it has the control connection break around then.
func (g guest) Apply(changes worker.Files) error {
	if rand.N(10) == 0 {
		time.AfterFunc(rand.N(5*time.Millisecond), g.Disconnect)
	}
	for name, data := range changes {
		if data == nil {
			g.Remove(name)
		} else {
			g.WriteFile(name, data)
		}
	}
	return nil
}

func (g guest) Progress(done, total int, message string) error {
	g.Guest.Progress(int64(done), int64(total), message)
	return nil
}
