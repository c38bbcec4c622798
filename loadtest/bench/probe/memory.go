package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

const mib = 1 << 20

// take returns memory that is filled with what does not compress.
func take(size int) ([]byte, error) {
	memory, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	scramble(memory)
	return memory, err
}

// scramble copies one random block, which is longer than a compressor's window, and makes each page unlike all others.
func scramble(memory []byte) {
	for block := range slices.Chunk(memory, len(noise)) {
		copy(block, noise)
	}
	for page := range slices.Chunk(memory, 4096) {
		binary.NativeEndian.PutUint64(page, rand.Uint64())
	}
}

var noise []byte

func makeNoise() {
	noise = make([]byte, 2*mib)
	for word := range slices.Chunk(noise, 8) {
		binary.NativeEndian.PutUint64(word, rand.Uint64())
	}
}

// grow takes 420 MiB, in pieces of one size.
func grow(piece int) func() error {
	return func() (err error) {
		makeNoise()
		for taken := 0; taken < 420*mib && err == nil; taken += piece {
			_, err = take(piece)
		}
		return err
	}
}

// hold keeps 100 MiB, and prints all the time.
func hold() error {
	makeNoise()
	_, err := take(100 * mib)
	for err == nil {
		_, err = fmt.Println("holding")
		time.Sleep(10 * time.Millisecond)
	}
	return err
}

// keep keeps 100 MiB, says so, and rests. At each SIGUSR1 it reads them.
func keep() error {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	makeNoise()
	memory, err := take(100 * mib)
	for fmt.Println("keeping"); err == nil; {
		<-asked
		_, err = fmt.Println("read", bytes.Count(memory, []byte{0}))
	}
	return err
}

// change keeps 200 MiB, and rewrites 20 of them for each line that it reads.
func change() error {
	makeNoise()
	memory, err := take(200 * mib)
	for lines, i := bufio.NewScanner(os.Stdin), 0; err == nil && lines.Scan(); i++ {
		scramble(memory[i%10*20*mib:][:20*mib])
		_, err = fmt.Println("changed")
	}
	return err
}

// work keeps 200 MiB and computes for the time in WORK_FOR, rewriting some of them as it goes. It prints a round's mean time.
func work() error {
	duration, err := time.ParseDuration(os.Getenv("WORK_FOR"))
	if err != nil {
		return err
	}
	makeNoise()
	memory, err := take(200 * mib)
	began, rounds := time.Now(), 0
	for ; err == nil && time.Since(began) < duration; rounds++ {
		scramble(memory[rounds%200*mib:][:mib])
		err = compress()
	}
	fmt.Println(time.Since(began).Nanoseconds() / int64(max(rounds, 1)))
	return err
}
