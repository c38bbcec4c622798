package e2bapi

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	sampleEvery = 5 * time.Second
	// maxSamples covers an hour.
	maxSamples = 720
)

type sample struct {
	Time       time.Time `json:"timestamp"`
	Unix       int64     `json:"timestampUnix"`
	CPUCount   int       `json:"cpuCount"`
	CPUUsedPct float64   `json:"cpuUsedPct"`
	MemUsed    int64     `json:"memUsed"`
	MemTotal   int64     `json:"memTotal"`
	MemCache   int64     `json:"memCache"`
	DiskUsed   int64     `json:"diskUsed"`
	DiskTotal  int64     `json:"diskTotal"`
}

// samples are those of this attempt, oldest first.
type samples struct {
	mu   sync.Mutex
	list []sample
	// cpu is the processor time that had been used when the guest was last asked.
	cpu   time.Duration
	asked time.Time
}

// Measure takes samples until ctx ends.
func (h *Handler) Measure(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(sampleEvery):
			h.sample(ctx)
		}
	}
}

// sample asks the guest, unless that has just been done. A share of the processor takes two answers, so the first gives no sample.
func (h *Handler) sample(ctx context.Context) []sample {
	s := &h.samples
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.list) > 0 && time.Since(s.asked) < sampleEvery/2 {
		return slices.Clone(s.list)
	}
	ctx, cancel := context.WithTimeout(ctx, sampleEvery)
	defer cancel()
	if load, err := h.VM.Load(ctx); err == nil { // a busy guest leaves a gap
		now := time.Now()
		if !s.asked.IsZero() {
			used := float64(load.CPU-s.cpu) / float64(now.Sub(s.asked)) / float64(h.VCPUs)
			s.list = append(s.list[max(len(s.list)+1-maxSamples, 0):], sample{
				Time: now.UTC(), Unix: now.Unix(), CPUCount: h.VCPUs, CPUUsedPct: 100 * min(max(used, 0), 1),
				MemUsed: load.Memory, MemTotal: h.VM.Grant(), MemCache: load.Cache, DiskUsed: load.DiskUsed, DiskTotal: load.DiskSize,
			})
		}
		s.cpu, s.asked = load.CPU, now
	}
	return slices.Clone(s.list)
}

func (h *Handler) metrics(w http.ResponseWriter, r *http.Request) error {
	start, _ := strconv.ParseInt(r.URL.Query().Get("start"), 10, 64)
	end, noEnd := strconv.ParseInt(r.URL.Query().Get("end"), 10, 64)
	chosen := []sample{}
	for _, s := range h.sample(r.Context()) {
		if s.Unix >= start && (noEnd != nil || s.Unix <= end) {
			chosen = append(chosen, s)
		}
	}
	writeJSON(w, http.StatusOK, chosen)
	return nil
}
