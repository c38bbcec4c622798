package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rekindle-vm/rekindle/jobs/retry"
	"github.com/rekindle-vm/rekindle/schemas"
)

// All advice is worded here, so that every client gives the same. None is stored, and none
// names a flag, a route or a button: each client adds its own way to take the action.

// These begin the messages of attempts that are held up.
const (
	WaitsForStorage = "waiting for room to "
	OutputWaits     = "its output waits "
)

// briefWait is how long a task may stand in line before that needs explaining.
const briefWait = 5 * time.Second

func advise(action schemas.Action, format string, args ...any) *schemas.Advice {
	return &schemas.Advice{Action: action, Text: fmt.Sprintf(format, args...)}
}

// adviseNothing has no action to offer.
func adviseNothing(format string, args ...any) *schemas.Advice { return advise("", format, args...) }

func adviseRetry(text string, suggested schemas.Overrides, fields ...string) *schemas.Advice {
	return &schemas.Advice{Action: schemas.ActionRetry, Text: text, Suggested: suggested, Fields: fields}
}

func adviseOpen(task, format string) *schemas.Advice {
	return &schemas.Advice{Action: schemas.ActionOpen, Text: fmt.Sprintf(format, task), Task: task}
}

// AwaitsRunner reports whether the record is a task that is to start or restart, so that [Entry.WhyWaiting] applies.
func (r *Record) AwaitsRunner() bool {
	return r.State == schemas.StateQueued || r.State == schemas.StateRetrying
}

// WhyWaiting says what keeps a task or a sandbox from starting on a fleet, and what its owner can do.
// Both are empty for one that is about to start.
func (e *Entry) WhyWaiting(fleet Fleet) (string, *schemas.Advice) {
	serving, ownerCap := fleet.For(&e.Record), fleet.Room(e.Queue).OwnerCap
	switch c := e.Concurrency; {
	case e.Stage == AtTasks:
		return fmt.Sprintf("waiting %s to succeed", schemas.Wait{Tasks: e.Pending}), adviseOpen(e.Pending[0], "It starts by itself after that. See how task %s is doing.")
	case e.Stage == AtKey:
		return fmt.Sprintf("waiting for one of the tasks with concurrency key %q to end (limit: %d)", c.Key, c.Limit),
			adviseNothing("It starts by itself in its turn. To start it sooner, cancel another task with that key.")
	case e.Stage == AtTime && e.State == schemas.StateQueued:
		return fmt.Sprintf("waiting %s, its start_at", schemas.Wait{Until: e.NotBefore}),
			adviseNothing("It starts by itself then. To run it sooner, cancel it and submit it without start_at.")
	case len(serving) == 0:
		return fmt.Sprintf("no runner serves queue %s", e.Queue), e.adviseQueue(fleet)
	case serving.Largest() < e.Memory:
		largest := schemas.Size(serving.Largest())
		return fmt.Sprintf("needs %s; the largest runner on queue %s has %s", schemas.Size(e.Memory), e.Queue, largest), e.adviseSize(largest)
	case e.NotBefore.After(e.Now):
		return fmt.Sprintf("next attempt in %s", e.NotBefore.Sub(e.Now).Round(time.Second)), nil
	case !serving.CanFit(e.Memory):
		return fmt.Sprintf("waiting for room on queue %s: %s", e.Queue, serving.Shortage(e.Memory)),
			advise(schemas.ActionRunners, "It starts by itself once there is room. To make some, end other tasks or sandboxes, or add a runner.")
	case ownerCap > 0 && e.Stage == InLine:
		return fmt.Sprintf("waiting for its turn; owner %s may have %d VMs at once", e.Owner, ownerCap),
			adviseNothing("It starts by itself in its turn. To start it sooner, end another of that owner's tasks or sandboxes.")
	case e.Waited() > briefWait:
		return fmt.Sprintf("waiting for its turn on queue %s", e.Queue),
			advise(schemas.ActionRunners, "It starts by itself once the tasks ahead of it have. If none does, check the queue's runners.")
	}
	return "", nil
}

// Shortage says, in figures, why none of the runners can fit a VM now.
func (f Fleet) Shortage(memory int64) string {
	vms, free, open := 0, int64(0), false
	for _, r := range f {
		if vms += r.VMs; r.VMs < r.MaxVMs {
			free, open = max(free, r.FreeMemoryBytes), true
		}
	}
	if !open {
		return fmt.Sprintf("its runners have as many VMs as they can take, %d in all", vms)
	}
	return fmt.Sprintf("it needs %s, and the most that a runner has free is %s", schemas.Size(memory), schemas.Size(free))
}

// correctable reports whether a retry could change the record now, and lose nothing.
func (r *Record) correctable() bool { return r.AwaitsRunner() && r.Stored == nil }

func (e *Entry) adviseQueue(fleet Fleet) *schemas.Advice {
	const shown = 5
	served := slices.DeleteFunc(slices.Clone(fleet), func(r schemas.Runner) bool { return r.Draining }).Queues()
	names := strings.Join(served[:min(len(served), shown)], ", ")
	switch {
	case len(served) == 0 || e.IsTask() && !e.correctable():
		return advise(schemas.ActionRunners, "Start a runner for queue %s.", e.Queue)
	case !e.IsTask():
		return advise(schemas.ActionRunners, "Use a queue that has runners (%s), or start a runner for this one.", names)
	}
	var suggested schemas.Overrides
	if len(served) == 1 {
		suggested.Queue = served[0]
	}
	return adviseRetry(fmt.Sprintf("Move it to a queue that has runners (%s), or start a runner for this one.", names), suggested, "queue")
}

func (e *Entry) adviseSize(largest schemas.Size) *schemas.Advice {
	switch {
	case !e.IsTask():
		return advise(schemas.ActionRunners, "Ask for at most %s of memory, or add a larger runner.", largest)
	case !e.correctable():
		return advise(schemas.ActionRunners, "Add a runner with at least %s. Or cancel it, and retry it with less memory %s.", schemas.Size(e.Memory), e.restart())
	}
	return adviseRetry(fmt.Sprintf("Lower its memory to at most %s, or add a larger runner.", largest), schemas.Overrides{}, "memory")
}

// restart says where a retry begins.
func (r *Record) restart() string {
	if r.Checkpoint == nil {
		return "from the beginning"
	}
	return fmt.Sprintf("from checkpoint %d", r.Checkpoint.Seq)
}

// cancelling is the message of a running task that was asked to stop.
func (e *Entry) cancelling() string {
	return fmt.Sprintf("being cancelled: it gets SIGTERM, and SIGKILL if it is still running %s later", e.TaskSpec.WithDefaults().StopGracePeriod)
}

// taskAdvice is what holds whatever the fleet is like.
func (e *Entry) taskAdvice() *schemas.Advice {
	switch {
	case e.CancelRequested:
		return adviseNothing("It ends by itself within its stop_grace_period, and can be retried after that.")
	case e.State == schemas.StateCancelled:
		return adviseRetry(fmt.Sprintf("Retry it to run it %s.", e.restart()), schemas.Overrides{})
	case e.State == schemas.StateFailed:
		return e.adviseFailed()
	case e.State == schemas.StateRetrying:
		return e.adviseRestart()
	case len(e.Waits) > 0:
		return adviseWaits(e.Waits)
	case strings.HasPrefix(e.Message, WaitsForStorage):
		return adviseNothing("It goes on by itself once there is room. To make some, remove tasks, sandboxes or images that are no longer needed.")
	case strings.HasPrefix(e.Message, OutputWaits):
		return adviseNothing("It goes on by itself, and loses none. If a program follows its output, have that read on or disconnect.")
	}
	return nil
}

func adviseWaits(waits []Wait) *schemas.Advice {
	for _, w := range waits {
		if w.Signal != "" {
			return &schemas.Advice{Action: schemas.ActionSignal, Text: fmt.Sprintf("Send it the signal %s.", w.Signal), Signal: w.Signal}
		}
	}
	for _, w := range waits {
		if len(w.Tasks) > 0 {
			return adviseOpen(w.Tasks[0], "It goes on by itself after that. See how task %s is doing.")
		}
	}
	return adviseNothing("It goes on by itself then.")
}

func (e *Entry) adviseRestart() *schemas.Advice {
	switch last := cmp.Or(e.last(), new(retry.Attempt)); {
	case last.RetryAfter > 0 && e.correctable():
		return adviseRetry("It tries again by itself. To avoid the registry's limit, give it the image from another registry.", schemas.Overrides{}, "image")
	case last.Field == "image" && e.correctable():
		return adviseRetry("It tries again by itself. If the image's name is wrong, correct it.", schemas.Overrides{}, "image")
	case last.Outcome == schemas.OutcomeOOM && e.Memory > last.MemoryBytes:
		return adviseNothing("It restarts by itself. To spare such a task the restart, submit it with at least %s of memory.", schemas.Size(e.Memory))
	case last.Outcome == schemas.OutcomeOOM, last.Outcome == schemas.OutcomeExit, last.Outcome == schemas.OutcomeStalled:
		return adviseNothing("It restarts by itself. If its output shows that it would only fail again, cancel it.")
	}
	return adviseNothing("It goes on by itself.")
}

func (e *Entry) adviseFailed() *schemas.Advice {
	last, spec := e.last(), e.TaskSpec
	var none schemas.Overrides
	retryIt := func(format string, args ...any) string {
		return fmt.Sprintf(format, args...) + fmt.Sprintf(" It then runs %s.", e.restart())
	}
	switch {
	case e.FailedNeed != "":
		return adviseOpen(e.FailedNeed, "Retry task %s, or submit it again if it is gone. Then retry this one.")
	case last == nil:
		return adviseRetry("Retry it once the tasks that it comes after have succeeded.", none)
	case last.Outcome == schemas.OutcomeTimeout || retry.TimeLeft(spec, e.Attempts[e.RoundStart:]) <= 0:
		longer := schemas.Overrides{Timeout: min(2*spec.Timeout, schemas.MaxPeriod)}
		return adviseRetry(retryIt("Retry it with a longer timeout, such as %s.", longer.Timeout), longer, "timeout")
	case last.Outcome == schemas.OutcomeOOM && last.Wanted() == last.MemoryBytes:
		return advise(schemas.ActionRunners, "No runner on queue %s had more memory. Add a larger one, or have the program use less, and retry it.", e.Queue)
	case last.Outcome == schemas.OutcomeOOM && last.MemoryBytes >= int64(spec.MaxMemory):
		higher := schemas.Overrides{MaxMemory: schemas.Size(last.Wanted())}
		return adviseRetry(retryIt("Retry it with a higher max_memory, such as %s.", higher.MaxMemory), higher, "max_memory")
	case last.Outcome == schemas.OutcomeStalled:
		longer := schemas.Overrides{StallTimeout: min(2*spec.StallTimeout, schemas.MaxPeriod)}
		return adviseRetry(retryIt("If it was at work, retry it with a longer stall_timeout, such as %s.", longer.StallTimeout), longer, "stall_timeout")
	case last.Outcome == schemas.OutcomeExit:
		return adviseRetry(retryIt("Its output should say why. Retry it once that is mended."), none)
	case last.Outcome == schemas.OutcomeSetup:
		return e.adviseSetup(last)
	case last.Outcome == schemas.OutcomeLost:
		return adviseRetry(retryIt("Have the log of runner %s checked, and retry it.", last.Runner), none)
	}
	return adviseRetry(retryIt("Retry it."), none)
}

func (e *Entry) adviseSetup(last *retry.Attempt) *schemas.Advice {
	var none schemas.Overrides
	switch {
	case last.Field == "image" && last.Permanent:
		return adviseRetry("Retry it with the right image, or once the runner can get this one.", none, "image")
	case last.Field == "image":
		return adviseRetry("Retry it once the runner can get the image, or with another.", none, "image")
	case last.Field == "command", last.ExitCode != nil:
		return adviseRetry("Retry it with a command that the image can run, or with an image that has this one.", none, "command", "image")
	case last.Field == "secrets":
		return e.adviseSecret("Set that secret, and then retry it.")
	case last.Permanent:
		return adviseRetry("Mend that and retry it. If a retry cannot change what is wrong, submit a corrected task.", none)
	}
	return adviseRetry(fmt.Sprintf("Have the log of runner %s checked, and retry it.", last.Runner), none)
}

func (e *Entry) adviseSecret(text string) *schemas.Advice {
	advice := &schemas.Advice{Action: schemas.ActionSecret, Text: text}
	if len(e.VM.Secrets) == 1 {
		advice.Secret = e.VM.Secrets[0]
	}
	return advice
}

func (e *Entry) sandboxAdvice() *schemas.Advice {
	switch last := cmp.Or(e.last(), new(retry.Attempt)); {
	case e.State == schemas.StateRunning, e.Sandbox.Kept:
		return nil
	case e.State == Lost && e.Checkpoint == nil:
		return advise(schemas.ActionWake, "Wake it to begin again from its image, since none of its files were saved.")
	case e.State == Lost:
		return advise(schemas.ActionWake, "Wake it to go on from its last saved files, without its processes.")
	case last.Outcome == schemas.OutcomeSetup && !e.Sandbox.HasRun: // and so is about to be removed
		return adviseNothing("Create it again once that is mended.")
	case last.Field == "secrets":
		return e.adviseSecret("Set that secret, and then wake it.")
	case last.Field == "memory":
		return advise(schemas.ActionWake, "End other tasks or sandboxes, or add a runner, and then wake it.")
	case last.Outcome == schemas.OutcomeSetup:
		return advise(schemas.ActionWake, "Wake it once that is mended.")
	}
	return advise(schemas.ActionWake, "Wake it, or just use it: any call wakes it.")
}
