package ledger_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rekindle-vm/rekindle/jobs/jobstest"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
)

// dump reads all that a backup should copy.
func (f *fixture) dump() map[string]any {
	keys, c := map[string]any{}, jobstest.Client(f.redis)
	for _, key := range must(c.Keys(f.ctx, "*").Result()) {
		switch kind := must(c.Type(f.ctx, key).Result()); {
		case key == "rekindle:meta":
		case kind == "hash":
			keys[key] = must(c.HGetAll(f.ctx, key).Result())
		case kind == "zset":
			keys[key] = must(c.ZRangeWithScores(f.ctx, key, 0, -1).Result())
		default:
			keys[key] = must(c.Get(f.ctx, key).Result())
		}
	}
	return keys
}

func TestABackupShowsOneMomentWhateverIsWrittenMeanwhile(t *testing.T) {
	// Small keys are scanned in one page, and these in several.
	f := open(t, "--appendfsync", "no", "--zset-max-listpack-entries", "4", "--hash-max-listpack-entries", "4")
	for i := range 600 {
		check(f.Charge(f.ctx, ledger.ChunksAccount, fmt.Sprint("object ", i), "ann", 100))
	}
	random := rand.New(rand.NewPCG(1, 0))
	var models []*model
	for i := range 8 {
		models = append(models, &model{fixture: f, t: t, random: random, id: fmt.Sprint("task-", i)})
		f.admit(spec(models[i].id))
	}
	var line []*ledger.Entry
	change := func() {
		m := models[random.IntN(len(models))]
		steps := []func(*ledger.Entry){m.start, m.commit, m.commit, m.finish, m.cancel, m.retry, m.reuse}
		f.events.down = random.IntN(4) == 0
		steps[random.IntN(len(steps))](must(f.Get(f.ctx, m.id)))

		waiting := spec(ledger.NewToken())
		waiting.Queue, waiting.Owner, waiting.Tags = "line", fmt.Sprint("owner", random.IntN(3)), map[string]string{"any text": "\x00 é"}
		line = append(line, f.admit(waiting))
		must(f.Fill(f.ctx, "line", ledger.Fleet{}.Room("line")))
		for len(line) > 0 && random.IntN(2) == 0 {
			check(f.Remove(f.ctx, &must(f.Cancel(f.ctx, &line[0].Record)).Record))
			line = line[1:]
		}
		check(f.SetWeights(f.ctx, map[string]int{waiting.Owner: 1 + random.IntN(5)}))
		check(f.Charge(f.ctx, ledger.ChunksAccount, fmt.Sprint("object ", random.IntN(900)), "ann", random.Int64N(2)))
	}
	target := &fixture{ctx: f.ctx, redis: jobstest.StartRedis(t, "--appendfsync", "no")}
	target.Ledger = must(ledger.Open(f.ctx, jobstest.Client(target.redis), nil, nil))

	for range 3 {
		for range 20 {
			change()
		}
		f.Flush()
		want, record := f.dump(), must(f.Get(f.ctx, "task-0")).Record
		backup := must(f.BeginBackup(f.ctx, time.Hour))
		for range 20 {
			change()
		}
		if diff := cmp.Diff(&record, must(backup.Record(f.ctx, "task-0"))); diff != "" {
			t.Errorf("a record as of the backup differs: %s", diff)
		}
		var writes []ledger.Write
		check(backup.Copy(f.ctx, func(w ledger.Write) error {
			if writes = append(writes, w); len(writes) < 3000 && len(writes)%100 == 0 {
				change()
			}
			return w.Check()
		}))
		check(backup.End(f.ctx))
		check(target.BeginRestore(f.ctx))
		check(target.Restore(f.ctx, writes, 0))
		if diff := cmp.Diff(want, target.dump()); diff != "" {
			t.Fatalf("the copy differs from the ledger as it was: %s", diff)
		}
	}
}

func TestRetentionDoesNotCountTheAgeOfABackup(t *testing.T) {
	f := open(t)
	ended := must(f.Cancel(f.ctx, &f.admit(spec("a")).Record)).EndedAt
	var writes []ledger.Write
	check(must(f.BeginBackup(f.ctx, time.Hour)).Copy(f.ctx, func(w ledger.Write) error {
		writes = append(writes, w)
		return nil
	}))
	check(f.Restore(f.ctx, writes, time.Hour))
	for after, want := range map[time.Duration]int{59 * time.Minute: 0, 61 * time.Minute: 1} {
		if got := must(f.Ended(f.ctx, ended.Add(after), 10)); len(got) != want {
			t.Errorf("%s after its end, %q count as ended", after, got)
		}
	}
}

func TestARestartOfRedisDuringItsScanFailsTheBackup(t *testing.T) {
	f := open(t)
	f.admit(spec("a"))
	restart := sync.OnceFunc(func() {
		f.redis.Stop()
		f.redis.Start()
	})
	err := must(f.BeginBackup(f.ctx, time.Hour)).Copy(f.ctx, func(ledger.Write) error {
		restart()
		return nil
	})
	if err == nil || !strings.Contains(err.Error(), "restarted or changed") {
		t.Errorf("got error %v", err)
	}
}

// A write that the journal did not know would make backups inconsistent, and only under load.
func TestTheJournalKnowsEveryWrite(t *testing.T) {
	f := open(t)
	prelude := string(must(os.ReadFile("scripts/prelude.lua")))
	calls := regexp.MustCompile(`(?:redis\.p?call\('|tx\.do\(")([A-Z]+)`)
	for _, path := range slices.Concat(must(filepath.Glob("*.go")), must(filepath.Glob("scripts/*"))) {
		for _, call := range calls.FindAllStringSubmatch(string(must(os.ReadFile(path))), -1) {
			flags := fmt.Sprint(must(jobstest.Client(f.redis).Do(f.ctx, "COMMAND", "INFO", call[1]).Result()))
			touchesWhatIsNotCopied := call[1] == "PEXPIRE" || path == "scripts/hold.lua"
			if strings.Contains(flags, "@write") && !touchesWhatIsNotCopied && !strings.Contains(prelude, "command == '"+call[1]+"'") {
				t.Errorf("%s uses %s: teach it to the journal in prelude.lua", path, call[1])
			}
		}
	}
}

func TestABackupThatDiesLetsGo(t *testing.T) {
	f := open(t)
	first := must(f.BeginBackup(f.ctx, time.Hour))
	_, err := f.BeginBackup(f.ctx, time.Hour)
	if wantErr(t, "a second backup", err, ledger.ErrBackingUp); !must(f.DeferDeletion(f.ctx, "object")) || !must(f.UsesBlob(f.ctx, "ann", "any")) {
		t.Error("something may be deleted during a backup")
	}
	check(first.End(f.ctx))

	dead := must(f.BeginBackup(f.ctx, 50*time.Millisecond))
	jobstest.Eventually(t, "deletions resume", func() bool { return !must(f.DeferDeletion(f.ctx, "object")) })
	wantErr(t, "a late renewal", dead.Renew(f.ctx), ledger.ErrBackupLapsed)
	wantErr(t, "a late copy", dead.Copy(f.ctx, func(ledger.Write) error { return nil }), ledger.ErrBackupLapsed)
	if left := must(jobstest.Client(f.redis).Keys(f.ctx, "rekindle:backup*").Result()); !slices.Equal(left, []string{"rekindle:backup:deferred"}) {
		t.Errorf("it has left %q", left)
	}
}
