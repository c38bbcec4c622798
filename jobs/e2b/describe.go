package e2b

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// daemonVersion is the release of E2B's guest daemon whose features the runner has. The SDKs go by it.
const daemonVersion = "0.6.4"

// sandbox has the fields of every answer that describes one.
type sandbox struct {
	SandboxID   string            `json:"sandboxID"`
	TemplateID  string            `json:"templateID"`
	Alias       string            `json:"alias"`
	ClientID    string            `json:"clientID"`
	EnvdVersion string            `json:"envdVersion"`
	Domain      string            `json:"domain,omitempty"`
	State       string            `json:"state"`
	StartedAt   time.Time         `json:"startedAt"`
	EndAt       time.Time         `json:"endAt"`
	CPUCount    int               `json:"cpuCount"`
	MemoryMB    int64             `json:"memoryMB"`
	DiskSizeMB  int64             `json:"diskSizeMB"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Network     networkConfig     `json:"network"`
	Lifecycle   struct {
		AutoResume bool   `json:"autoResume"`
		OnTimeout  string `json:"onTimeout"`
	} `json:"lifecycle"`
	AllowInternetAccess    bool       `json:"allowInternetAccess"`
	PausedRetentionSeconds int64      `json:"pausedRetentionSeconds"`
	ExpiresAt              *time.Time `json:"expiresAt"`

	EnvdAccessToken    string `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`
}

func (c call) describe(box *ledger.Entry) sandbox {
	timer := box.Sandbox.Timer
	s := sandbox{
		SandboxID: box.VM.ID, TemplateID: templateOf(box), Alias: templateOf(box), ClientID: "rekindle", EnvdVersion: daemonVersion,
		Domain: c.server.DomainFor(c.r), State: stateOf(box), StartedAt: box.CreatedAt,
		EndAt:    cmp.Or(timer.End, box.EndedAt, box.Now.Add(time.Duration(box.Sandbox.IdleTimeout))),
		CPUCount: box.VM.VCPUs, MemoryMB: box.Memory / int64(schemas.MiB), DiskSizeMB: int64(box.VM.Disk / schemas.MiB),
		Metadata: box.Tags, Network: describeNetwork(box.Sandbox), AllowInternetAccess: !box.VM.Network.None,
		PausedRetentionSeconds: int64(c.retention.Seconds()),
	}
	if s.Lifecycle.AutoResume, s.Lifecycle.OnTimeout = timer.WakesOnVisit, "pause"; timer.Action == ledger.Delete {
		s.Lifecycle.OnTimeout = "kill"
	}
	if box.Inactive() {
		s.ExpiresAt = new(box.EndedAt.Add(c.retention))
	}
	return s
}

func (c call) describeWithTokens(box *ledger.Entry) sandbox {
	s, key := c.describe(box), c.server.KeyFor(c.r.Header.Get("X-Api-Key"), box.Sandbox.Key)
	s.EnvdAccessToken, s.TrafficAccessToken = key.Sign(accessToken), key.Sign(trafficToken)
	return s
}

func templateOf(box *ledger.Entry) string {
	return cmp.Or(box.Sandbox.Template, strings.TrimPrefix(box.VM.Image, schemas.NamedPrefix))
}

const running, paused = "running", "paused"

// stateOf counts a sandbox as running while its timer does. If its runner has been drained, the next call wakes it.
func stateOf(box *ledger.Entry) string {
	if box.Paused() || box.State == ledger.Lost || box.State == ledger.Sleeping && box.Sandbox.Timer.End.IsZero() {
		return paused
	}
	return running
}

func (c call) get(box *ledger.Entry) error {
	return c.answer(http.StatusOK, c.describeWithTokens(box))
}

func (c call) list() error {
	query := c.r.URL.Query()
	states, template := strings.Split(strings.Join(query["state"], ","), ","), query.Get("template")
	var after time.Time
	if text := query.Get("startedAfter"); text != "" && after.UnmarshalText([]byte(text)) != nil {
		return invalidf("startedAfter: %.50q is not a time in RFC 3339", text)
	}
	tags, err := parseMetadata(query.Get("metadata"))
	if err != nil {
		return invalidf("metadata: %v", err)
	}
	found, err := c.page(jobs.Filter{Tags: tags, OldestFirst: query.Get("order") == "asc", Where: func(box *ledger.Entry) bool {
		return !box.Sandbox.Kept && box.Due() != ledger.Delete && !box.CreatedAt.Before(after) &&
			(states[0] == "" || slices.Contains(states, stateOf(box))) && (template == "" || template == templateOf(box))
	}})
	if err != nil {
		return err
	}
	list := make([]sandbox, len(found))
	for i, box := range found {
		list[i] = c.describe(box)
	}
	return c.answer(http.StatusOK, list)
}

// parseMetadata reads a query whose keys and values the SDKs have escaped once more.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	tags := map[string]string{}
	for escaped := range pairs {
		key, keyErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(pairs.Get(escaped))
		tags[key], err = value, cmp.Or(err, keyErr, valueErr)
	}
	return tags, err
}

// page lists the sandboxes that the request's limit and token ask for, and tells of the next page.
func (c call) page(f jobs.Filter) ([]*ledger.Entry, error) {
	f.Limit, _ = strconv.Atoi(c.r.URL.Query().Get("limit"))
	f.Cursor = c.r.URL.Query().Get("nextToken")
	found, next, err := c.service.SandboxEntries(c.ctx, f)
	if next != "" {
		c.w.Header().Set("X-Next-Token", next)
	}
	return found, err
}
