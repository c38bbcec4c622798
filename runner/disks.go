package runner

import (
	"context"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/runner/image"
)

// holderWait is how long a runner waits to hear that another has a disk. Those that lack it stay silent.
const holderWait = 500 * time.Millisecond

// diskPeers copies converted images between runners, and stores none of them on the way.
//
// NATS is not trusted with an owner's image, nor to say what a guest boots. So questions
// and answers are encrypted under the daemons' key, and each answer is bound to its question.
type diskPeers struct {
	backend *jobs.Backend
	name    string
	aead    cipher.AEAD
}

// diskQuestion asks who has a disk, or with a Copy for a part of that.
type diskQuestion struct {
	Key  string
	Copy diskCopy
	Part int
}

// diskCopy is one runner's disk of an image.
type diskCopy struct {
	Runner     string
	Size, Made int64
}

// Open implements [image.Peers].
func (p *diskPeers) Open(ctx context.Context, key string) (_ io.ReadCloser, size int64, _ error) {
	if fleet, err := p.backend.Ledger.Fleet(ctx); err != nil || len(fleet.Without(p.name)) == 0 {
		return nil, 0, errors.Join(err, errors.New("there is no other runner"))
	}
	asking, cancel := context.WithTimeout(ctx, holderWait)
	defer cancel()
	var found diskCopy
	answer, err := p.ask(asking, diskQuestion{Key: key})
	if err == nil {
		err = json.Unmarshal(answer, &found)
	}
	if err != nil {
		return nil, 0, err
	}
	p.backend.Log.Info("copying an image from another runner", "image", key, "from", found.Runner)
	parts := int((found.Size + object.ChunkSize - 1) / object.ChunkSize)
	return object.NewDownload(ctx, parts, object.Concurrency-1, func(ctx context.Context, part int) ([]byte, error) {
		return p.ask(ctx, diskQuestion{Key: key, Copy: found, Part: part})
	}), found.Size, nil
}

func (p *diskPeers) ask(ctx context.Context, q diskQuestion) ([]byte, error) {
	plain, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	question := p.aead.Seal(nil, nil, plain, nil)
	answer, err := p.backend.Queue.AskForDisk(ctx, q.Copy.Runner, question)
	if err != nil {
		return nil, err
	}
	return p.aead.Open(answer[:0], nil, answer, question)
}

// answer is nil unless this runner has the disk.
func (p *diskPeers) answer(images *image.Cache, question []byte) []byte {
	var q diskQuestion
	if plain, err := p.aead.Open(nil, nil, question, nil); err != nil || json.Unmarshal(plain, &q) != nil {
		return nil
	}
	plain, err := p.read(images, q)
	if err != nil {
		return nil
	}
	return p.aead.Seal(plain[:0], nil, plain, question)
}

func (p *diskPeers) read(images *image.Cache, q diskQuestion) ([]byte, error) {
	disk, err := images.OpenDisk(q.Key)
	if err != nil {
		return nil, err
	}
	defer disk.Close() //nolint:errcheck // It is only read.
	info, err := disk.Stat()
	if err != nil {
		return nil, err
	}
	switch own := (diskCopy{p.name, info.Size(), info.ModTime().UnixNano()}); q.Copy {
	case diskCopy{}:
		return json.Marshal(own)
	case own:
		offset := int64(q.Part) * object.ChunkSize
		part := make([]byte, min(max(own.Size-offset, 0), object.ChunkSize), object.ChunkSize+p.aead.Overhead())
		_, err := disk.ReadAt(part, offset)
		return part, err
	}
	return nil, errors.New("the disk has been made anew")
}
