package schemas_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rekindle-vm/rekindle/schemas"
)

// The specs list the VM's fields by hand, so a new one could be missed.
func TestVMAndSetVMCoverEverySharedField(t *testing.T) {
	vm := fullTask.VM()
	var task schemas.Task
	var sandbox schemas.SandboxSpec
	task.SetVM(vm)
	sandbox.SetVM(vm)
	for field, want := range reflect.ValueOf(vm).Fields() {
		if want.IsZero() {
			t.Errorf("the VM of a task with every field has no %s", field.Name)
		}
		holders := []any{task}
		if reflect.ValueOf(sandbox).FieldByName(field.Name).IsValid() {
			holders = append(holders, sandbox, sandbox.VM())
		}
		for _, holder := range holders {
			if got := reflect.ValueOf(holder).FieldByName(field.Name); !cmp.Equal(got.Interface(), want.Interface()) {
				t.Errorf("%T has %s %v, want %v", holder, field.Name, got, want)
			}
		}
	}
}

func TestTasksAndSandboxesRefuseAVMAlike(t *testing.T) {
	for _, text := range []string{
		"user: root", "image: UPPER", "image: i\nmemory: 1MiB", "image: i\nvcpus: 0", "image: i\nenv: [A]",
		"image: i\npersist: [/tmp]", "image: i\nnetwork: ['*']", "image: i\nsecrets: [A]\nenv: {A: b}",
		"image: i\nfiles: {/proc/a: b}", "image: i\ncheckpoint_every: 1ms",
		"image: i\nmax_memory: 0", "image: i\nmax_memory: 1024", "image: i\nmemory: 2g\nmax_memory: 1g",
	} {
		_, taskErr := schemas.ParseTasks([]byte(text))
		_, sandboxErr := schemas.ParseSandbox([]byte(text))
		ofTask, _ := errors.AsType[*schemas.FieldError](taskErr)
		ofSandbox, _ := errors.AsType[*schemas.FieldError](sandboxErr)
		if ofTask == nil || ofSandbox == nil || ofTask.Field != ofSandbox.Field || ofTask.Reason != ofSandbox.Reason {
			t.Errorf("%q: a task gets %v, and a sandbox %v", text, taskErr, sandboxErr)
		}
	}
}

func TestParseSandbox(t *testing.T) {
	got := must(schemas.ParseSandbox([]byte("from_task: a\nmemory: 1g\nmax_memory: 2g\ncheckpoint_every: off\non_idle: Delete")))
	want := schemas.SandboxSpec{FromTask: "a", Memory: schemas.GiB, MaxMemory: 2 * schemas.GiB, CheckpointEvery: schemas.Off, OnIdle: schemas.IdleDelete}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if filled := (schemas.SandboxSpec{Memory: schemas.GiB}).WithDefaults(); filled.MaxMemory != schemas.GiB {
		t.Errorf("by default a sandbox of 1 GiB grows to %v", filled.MaxMemory)
	}
	for _, key := range []string{"entrypoint", "input", "snapshot_every", "on_oom", "timeout", "stall_timeout", "stop_grace_period", "retries", "retry_on_exit"} {
		_, err := schemas.ParseSandbox([]byte("image: i\n" + key + ": 1"))
		if fault, ok := errors.AsType[*schemas.FieldError](err); !ok || fault.Field != key || fault.Line != 2 {
			t.Errorf("a sandbox with a task's %s gets %v", key, err)
		}
	}
}
