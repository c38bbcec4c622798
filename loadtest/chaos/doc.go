// Package chaos runs tasks on a fleet while it breaks that fleet, records what
// several independent observers saw, and checks Rekindle's promises against it.
//
// `make chaos-sim` runs 2,000 tasks and 200 faults with simulated VMs, and `make
// chaos-vms` runs 50 tasks and 20 faults in real ones, emulated unless DRIVER names
// another driver. A run prints its seed, and SEED=N draws the same tasks and faults
// again. Their timing is real, so a race may need several runs. A failed run keeps its
// folder, with every log and history.json.
//
// # The fleet
//
// Every part is a process on loopback: three NATS nodes, a Redis primary with two
// replicas and three Sentinels, two servers and three runners. Both stores require TLS
// and a password. Each caller reaches each store through its own proxy, so that a
// single link can be cut. What a cut link held back arrives late or is lost.
//
// Any runner, VM, server, NATS node or the Redis primary can be killed or frozen.
// Runners and servers are also cut off from either store, and a store's node from its
// peers. Runners are also drained, and have their connections reset repeatedly. A fault
// lasts 0.5 to 8 seconds, against a lease of 3 seconds and Sentinels that fail over
// after 2. Two run at once, in different parts, and the first 18 are one of each kind.
//
// # The tasks
//
// Each task takes a few steps and checkpoints after each. Its state lists which attempt
// took each step, and its files follow from that state, so a fork or a rollback shows
// in the data and no rule depends on a clock. Some tasks fail, exit to be retried, run
// out of memory, are cancelled or are invalid. Half are published on NATS and half are
// posted.
//
// # The checker
//
// The checker compares four records: a user who polls and follows, a plain NATS
// subscriber, the stores after the last fault, and the task itself, which reports what
// it started from and which checkpoints returned over a connection that avoids the
// stores. It requires that:
//
//   - Every submission gets a reply, and no accepted task vanishes or runs for ever.
//   - A final state never changes, has no event after it, and follows from the task's
//     plan.
//   - No acknowledged checkpoint is rolled back, and files always match their state.
//   - No checkpoint, progress or result comes from an attempt that has a successor.
//   - Events and output arrive complete and in order, and no seq names two events.
//   - No VM, lease or message outlives the tasks, and no stored data outlives their
//     removal and a sweep.
//   - Daemons exit when told to and only then, and leave no child.
//
// The checker is tested too. One test corrupts a valid history in each of these ways.
// TestTheCheckerFailsWithoutTheFence builds a runner whose token comparisons are always
// true, freezes it until its task is taken over, and requires a stale write to be
// reported.
//
// # The soak
//
// `make soak` runs the research workload in real VMs on two runners with a lease of 15
// seconds, round after round for DURATION, with a fault every 15 seconds and REST
// between rounds. The first round has no faults, and every later report must equal its
// report. One server and one runner are never restarted, and are sampled every five
// seconds. Their median memory in the last quarter may exceed that in the second by a
// tenth plus 4 MiB, and their open files by a tenth plus 16.
package chaos
