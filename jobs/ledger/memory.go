package ledger

import (
	"context"
	"encoding/binary"
	"slices"
	"strconv"
	"time"

	"github.com/rekindle-vm/rekindle/schemas"
)

// memorySlots is how many attempts' readings a task keeps. They rotate through
// that many fields of its hash, outside the record, which every change rewrites.
const memorySlots = 8

// Reading is the memory that an attempt held, some time after its start.
type Reading struct {
	At    time.Duration
	Bytes int64
}

func memoryField(attempt int) string { return "memory" + strconv.Itoa(attempt%memorySlots) }

// RecordMemory replaces the attempt's readings. It publishes no event.
func (c *Claim) RecordMemory(ctx context.Context, readings []Reading) error {
	_, err := c.write(ctx, func(tx *txn) error {
		tx.grows = true
		tx.recordMemory(readings)
		return nil
	})
	return err
}

// recordMemory stores varints: the attempt's number, then pairs of milliseconds and KiB.
func (tx *txn) recordMemory(readings []Reading) {
	if len(readings) == 0 {
		return
	}
	data := binary.AppendVarint(nil, int64(len(tx.Attempts)))
	for _, r := range readings {
		data = binary.AppendVarint(data, r.At.Milliseconds())
		data = binary.AppendVarint(data, r.Bytes>>10)
	}
	tx.set(memoryField(len(tx.Attempts)), data)
}

// Memory reads the readings of a task's latest attempts, oldest first.
func (l *Ledger) Memory(ctx context.Context, id string) (*Record, []schemas.MemorySample, error) {
	fields := make([]string, memorySlots)
	for slot := range fields {
		fields[slot] = memoryField(slot)
	}
	e, err := l.loadExisting(ctx, id, fields...)
	if err != nil {
		return nil, nil, err
	}
	var samples []schemas.MemorySample
	for _, a := range e.Attempts {
		numbers := varints([]byte(e.fields[memoryField(a.Number)]))
		if len(numbers)%2 == 0 || numbers[0] != int64(a.Number) {
			continue
		}
		for pair := range slices.Chunk(numbers[1:], 2) {
			at := a.StartedAt.Add(time.Duration(pair[0]) * time.Millisecond)
			samples = append(samples, schemas.MemorySample{Attempt: a.Number, Time: at, Bytes: pair[1] << 10})
		}
	}
	return &e.Record, samples, nil
}

func varints(data []byte) (numbers []int64) {
	for {
		number, size := binary.Varint(data)
		if size <= 0 {
			return numbers
		}
		numbers, data = append(numbers, number), data[size:]
	}
}
