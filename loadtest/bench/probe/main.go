// Command probe does one job inside a guest, and prints how many nanoseconds it took.
package main

import (
	"bytes"
	"compress/flate"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

var jobs = map[string]func() error{
	"cpu": compress, "syscalls": syscalls, "files": files, "checkpoint": checkpoint,
	"grow": grow(20 * mib), "leap": grow(420 * mib), "hold": hold, "keep": keep, "change": change, "work": work, "serve": serve,
	"download": download, "follow": follow,
}

func main() {
	job := jobs[os.Args[len(os.Args)-1]]
	if job == nil {
		log.Fatal("usage: probe cpu|syscalls|files|checkpoint|grow|leap|hold|keep|change|work|serve|download|follow")
	}
	began := time.Now()
	if err := job(); err != nil {
		log.Fatal(err)
	}
	fmt.Println((time.Since(began) - warmUp).Nanoseconds())
}

// warmUp is the part of a job that does not count.
var warmUp time.Duration

func compress() error {
	random := rand.New(rand.NewPCG(1, 1))
	text := make([]byte, 2<<20)
	for i := range text {
		text[i] = byte('a' + random.IntN(16))
	}
	w, err := flate.NewWriter(io.Discard, flate.DefaultCompression)
	if err != nil {
		return err
	}
	_, err = w.Write(text)
	return errors.Join(err, w.Close())
}

// serve answers each request with a kilobyte.
func serve() error {
	page := make([]byte, 1<<10)
	return http.ListenAndServe(":8000", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(page) // the client checks it
	}))
}

func syscalls() error {
	for range 20_000 {
		syscall.Getppid()
	}
	return nil
}

// files writes, reads and deletes small files in the working folder.
func files() error {
	dir, err := os.MkdirTemp(".", "")
	for i := 0; i < 500 && err == nil; i++ {
		name := filepath.Join(dir, strconv.Itoa(i))
		if err = os.WriteFile(name, make([]byte, 16<<10), 0o644); err == nil {
			_, err = os.ReadFile(name)
		}
	}
	return errors.Join(err, os.RemoveAll(dir))
}

// checkpoint commits twice. The first pays for this program's own start.
func checkpoint() error {
	began := time.Now()
	if err := commit(); err != nil {
		return err
	}
	warmUp = time.Since(began)
	return commit()
}

var socket = http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
	return net.Dial("unix", "/run/rekindle/api.sock")
}}}

func commit() error {
	state := fmt.Appendf(nil, "%1024d", time.Now().UnixNano())
	request, err := http.NewRequest(http.MethodPut, "http://guest/checkpoint", bytes.NewReader(state))
	if err != nil {
		return err
	}
	reply, err := socket.Do(request)
	if err != nil {
		return err
	}
	if reply.StatusCode/100 != 2 {
		err = errors.New(reply.Status)
	}
	return errors.Join(err, reply.Body.Close())
}
