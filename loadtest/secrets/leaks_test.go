package secrets

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/checkpoint/snapshot"
	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
)

// echoed begins what a guest gets from /echo, if the API has seen the value.
var echoed = "echo for first: " + masked

// TestTheValueStaysOutside follows one sandbox through a fork, and to another runner. Only a real VM has snapshots.
func TestTheValueStaysOutside(t *testing.T) {
	t.Parallel()
	w, image, key := newWorld(t, anyPort), "oci:"+imagetest.Layout(t, smallImage(t)), newKeyFile(t)
	w.startDev(t, "--key-file", key)
	overNATS, inRedis := rig.TapNATS(t, w.NATSURL), rig.TapRedis(t, "unix", w.redisSocket())
	replies := w.setSecret(t, "API_KEY", firstValue, "--host", w.host, "--json")
	first := w.startRunner(t, "first", key, rig.RunnerFlags(t, t.TempDir()))

	w.CLI(t, slices.Concat([]string{"sandbox", "create"}, w.vmFlags("--id", "nomad", "--queue", "apart", "--max-memory", "64MiB"),
		[]string{image, "fetch", w.url + "/echo", "127.0.0.1:8000"})...).OK(t)
	ask := func(sandbox string) {
		t.Helper()
		rig.Contains(t, w.sh(t, sandbox, `until wget -qO answer 127.0.0.1:8000; do sleep 0.2; done; cat answer`), echoed)
	}
	ask("nomad")
	search(t, "the guest's memory", guestMemory(t, first), echoed)
	search(t, "the guest's files", w.sh(t, "nomad", `env >variables; find /etc /run /tmp /workspace -type f | xargs cat`), echoed, "API_KEY=rekindle-secret-")

	w.CLI(t, "sandbox", "fork", "--id", "twin", "nomad").OK(t)
	ask("twin")
	w.CLI(t, "sandbox", "rm", "twin").OK(t)
	w.CLI(t, "sandbox", "sleep", "nomad").OK(t)
	search(t, "the decrypted snapshot", w.readSnapshot(t, "nomad", key), echoed, `"authority"`)

	first.Stop(t)
	second := w.startRunner(t, "second", key, rig.RunnerFlags(t, t.TempDir()))
	ask("nomad")
	status, err := w.Client(t).Sandbox("nomad").Status(rig.Context(t))
	check(t, err)
	equal(t, status.Runner+" "+string(status.BeganWith), "second snapshot")
	w.CLI(t, "sandbox", "sleep", "nomad").OK(t)
	traffic, err := w.Client(t).Sandbox("nomad").Traffic(rig.Context(t))
	if check(t, err); len(traffic.Hosts) != 1 || traffic.Hosts[0].Connections != 2 {
		t.Errorf("want one connection from each runner, and none of the fork's, in %+v", traffic)
	}

	// A task's output, progress and files go through the stores.
	w.run(t, image, `fetch $API/echo | tee answer; rekindle progress 1 1 "$(cat answer)"; rekindle checkpoint done`, "--id", "careless").OK(t)
	for _, command := range []string{"secret ls", "status careless", "logs careless", "watch careless", "traffic careless", "sandbox ls", "sandbox traffic nomad"} {
		replies += w.CLI(t, append(strings.Fields(command), "--json")...).OK(t)
	}
	search(t, "the API's replies", replies, echoed, `"key_id"`)
	search(t, "NATS", overNATS(), echoed)
	search(t, "Redis", inRedis(), echoed, "secret:default:API_KEY")
	search(t, "the data folder", readFolder(t, w.dir), echoed, "secret:default:API_KEY")
	search(t, "the daemons' logs", w.Log()+first.Log()+second.Log(), "nomad", "careless")
}

// A sandbox that went to sleep with no authority is given one as it wakes.
func TestASecretIsBoundDuringSleep(t *testing.T) {
	if !large {
		t.Skip("it takes another emulated VM: run `make test-secrets`")
	}
	t.Parallel()
	w, image, key := newWorld(t, anyPort), "oci:"+imagetest.Layout(t, smallImage(t)), newKeyFile(t)
	w.startDev(t, "--key-file", key)
	w.startRunner(t, "only", key, rig.RunnerFlags(t, t.TempDir()))
	w.setSecret(t, "API_KEY", secondValue, "--expose")
	w.CLI(t, slices.Concat([]string{"sandbox", "create"}, w.vmFlags("--id", "early", "--queue", "apart"), []string{image})...).OK(t)
	w.sh(t, "early", "echo kept >/dev/shm/memory")
	w.CLI(t, "sandbox", "sleep", "early").OK(t)
	w.setSecret(t, "API_KEY", firstValue, "--host", w.host)
	equal(t, w.sh(t, "early", "cat /dev/shm/memory; fetch $API/hello"), "kept\n"+greeting("first", "HTTP/2.0"))
}

// search fails the test if a place holds the value, or lacks a landmark, without which the search could be blind.
func search(t *testing.T, place, content string, landmarks ...string) {
	t.Helper()
	for _, landmark := range landmarks {
		if !strings.Contains(content, landmark) {
			t.Errorf("%q was not seen in %s, so the search there is blind", landmark, place)
		}
	}
	// Its halves find a value that is split between pages. Base64 has a spelling for each offset.
	for half := range slices.Chunk([]byte(firstValue), (len(firstValue)+1)/2) {
		forms := []string{string(half)}
		for offset := range 3 {
			forms = append(forms, base64.StdEncoding.EncodeToString(half[offset:][:12]))
		}
		for _, form := range forms {
			if strings.Contains(content, form) {
				t.Errorf("%s reached %s", form, place)
			}
		}
	}
}

// guestMemory reads the large mappings of a runner's monitor.
func guestMemory(t *testing.T, runner *rig.Daemon) string {
	pid := runner.OnlyMonitor(t)
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	check(t, err)
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	check(t, err)
	var all strings.Builder
	for line := range strings.Lines(string(maps)) {
		var start, end int64
		if _, err := fmt.Sscanf(line, "%x-%x rw-", &start, &end); err == nil && end-start >= 64<<20 {
			_, _ = io.Copy(&all, io.NewSectionReader(memory, start, end-start)) // a short read counts as a blind search
		}
	}
	check(t, memory.Close())
	return all.String()
}

// readSnapshot decrypts a sandbox's snapshot, as a runner would.
func (w *world) readSnapshot(t *testing.T, id, keyFile string) string {
	ctx := rig.Context(t)
	backend, err := jobs.Connect(ctx, jobs.Config{NATSURL: w.NATSURL, RedisURL: "unix://" + w.redisSocket(), Log: slog.New(slog.DiscardHandler)})
	check(t, err)
	defer func() { check(t, backend.Close()) }()
	entry, err := backend.Ledger.Get(ctx, ledger.SandboxKey(id))
	if check(t, err); entry.Stored == nil {
		t.Fatal("the sandbox has no snapshot")
	}
	key, err := os.ReadFile(keyFile)
	check(t, err)
	store, err := snapshot.NewStore(backend.SnapshotsFor(entry.Owner), key, entry.Scope(), entry.Owner, "reader")
	check(t, err)

	var all bytes.Buffer
	head := store.Head(ctx, entry.Stored.Ref)
	_, err = all.ReadFrom(head)
	check(t, err)
	check(t, head.Close())
	for page, err := range store.Pages(ctx, entry.Stored.Ref) {
		check(t, err)
		all.Write(page.Data)
	}
	return all.String()
}

// readFolder skips what the daemon deletes meanwhile.
func readFolder(t *testing.T, dir string) string {
	var all strings.Builder
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path) // a landmark shows whether enough was read
			all.Write(content)
		}
		return nil
	}))
	return all.String()
}
