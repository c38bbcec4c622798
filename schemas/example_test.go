package schemas_test

import (
	"fmt"

	"github.com/rekindle-vm/rekindle/schemas"
)

func ExampleParseTasks() {
	tasks, _ := schemas.ParseTasks([]byte("image: alpine\ncommand: echo hello\nmemory: 128m"))
	task := tasks[0].WithDefaults()
	fmt.Printf("%q in %v, at most %v\n", task.Command, task.Memory, task.MaxMemory)

	_, err := schemas.ParseTasks([]byte("image: alpine\nmemroy: 128m"))
	fmt.Println(err)
	// Output:
	// ["/bin/sh" "-c" "echo hello"] in 128 MiB, at most 512 MiB
	// line 2: memroy: unknown key; did you mean "memory"?
}
