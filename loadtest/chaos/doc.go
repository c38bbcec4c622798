// Package chaos runs tasks on a fleet while it breaks that fleet, records what
// several independent observers saw, and checks Rekindle's promises against it.
//
// `make chaos-sim` runs 2,000 tasks and 200 faults with simulated VMs, and `make
// chaos-vms` runs 50 tasks and 20 faults in real ones, emulated unless DRIVER names
// another driver. A run prints its seed, and SEED=N draws the same tasks and faults
// again. Their timing is real, so a race may need several runs. A failed run keeps its
// folder, with every log and history.json. `make chaos-long` runs 2,000 faults, over eight
// seeds from SEED on.
//
// `make test-host-loss` uses the lease and the timeouts of docs/fleet.md. It kills, freezes and
// cuts off whole hosts, keeps each away until the others have finished its work, and logs the times.
//
// # The fleet
//
// Every part is a process on loopback: three NATS nodes, a Redis primary with two
// replicas and three Sentinels, two servers and three runners. Both stores require TLS
// and a password. Each caller reaches each store through its own proxy, so that a
// single link can be cut. What a cut link held back arrives late or is lost.
//
// Any runner, VM, server, NATS node, Redis node or Sentinel can be killed or frozen.
// Runners and servers are also cut off from either store, and a store's node from its
// peers. Runners are also drained, and have their connections reset repeatedly. A fault
// lasts 0.5 to 8 seconds, against a lease of 3 seconds and Sentinels that fail over
// after 2. Two run at once, in different parts, and the first 26 are one of each kind.
//
// A host is one node of each kind. All of them are killed, frozen or cut off from the other
// hosts together, for 1 to 16 seconds, with no other fault under way.
// If the Sentinels are left in dispute, the harness settles that as docs/fleet.md says.
//
// A fault of a runner waits briefly for a snapshot, a restore, a grant, a move or a suspension,
// the one struck least if it can, and strikes the runner that is doing it. The summary counts all
// five, and the faults during them. It sees a snapshot, a grant or a suspension only at its commit.
//
// # The tasks
//
// Each task takes a few steps. Half never checkpoint, and the others do after every step
// or every third. Most take a snapshot every 0.5 to 2 seconds, some keep the default, and
// some have snapshots off. A step draws a random number, the state lists the steps, and the
// files and the output follow from that state, so a fork or a rollback shows in the data.
//
// Tasks begin with 32 MiB of a possible 128. Three in ten grow, on runners so small that
// some have to move. Others fail, exit to be retried, pass their ceiling, are cancelled or
// are invalid. Half are published on NATS and half are posted.
//
// Tasks have one of three owners and three priorities. Some have a start_at or a concurrency
// key, come after a recent task, or take a file from one. A third have a webhook, to a
// receiver that verifies each try, answers slowly, and refuses one in three.
//
// One task in eight is a parent, which makes a call before each step and keeps the answer in
// that step. It spawns up to three children, one of them twice, waits for them and fetches a
// file from each. In between it sleeps, and receives signals that come over HTTP or NATS,
// before the call or after. A quarter are cancelled, and half of their children would never
// end otherwise. A parent without snapshots holds its VM, so only six run at once, or one in real VMs.
//
// Two schedules are due every 3 seconds, or 15 in real VMs or beside other fleets. One allows
// overlap, and one skips. Their tasks and the children come on top of a run's number, and are
// checked like the rest.
//
// # The checker
//
// The checker compares four records: a user who polls and follows, a plain NATS
// subscriber, the stores after the last fault, and the task itself, which reports its
// start, its steps and which checkpoints returned over a connection that avoids the
// stores. It requires that:
//
//   - Every submission gets a reply, and no accepted task vanishes or runs for ever.
//   - A final state never changes, has no event after it, and follows from the task's
//     plan. A task is killed below its ceiling only after a warning that it cannot grow.
//   - No acknowledged checkpoint is rolled back, and files always match their state.
//   - An attempt that begins with a snapshot begins with the newest, with no checkpoint
//     after it, and keeps every step that was reported before that snapshot was due.
//   - After a drain or a move, no step is taken again, and no output is repeated or lost.
//   - After a crash, the output less its repeats leads up to the very next line.
//   - No grant passes max_memory, and a runner's grants together never pass its memory.
//   - No checkpoint, progress or result comes from a process that has a successor.
//   - Events and output arrive complete and in order, and no seq names two events.
//   - No task starts before its start_at or before its needs have succeeded, and no key
//     passes its limit. A file from another task is that task's final one.
//   - A key has one child, whose id every spawn returns. A wait returns the children's final
//     states. They are cancelled with their parent, and only then.
//   - In every history of a parent, rolled back or not, each signal is taken once and in order.
//   - Each due time has one task, unless its rule skips it. A gap needs a fault of a server
//     or a store, during it or up to 15 seconds before, and one task then catches up.
//   - Each end has one webhook-id, which is delivered, and every try is signed.
//   - No VM, lease, message, line, poke, alarm or delivery outlives the tasks, and no stored
//     data outlives their removal and a sweep. That includes snapshots and their templates.
//   - Daemons exit when told to and only then, and leave no child.
//
// The rules about when a snapshot was due, which grants overlapped, starts, keys and schedules
// use times from Redis's clock, which is this host's. The others depend on no clock.
//
// The checker is tested too. Two tests corrupt a valid history in each of these ways.
// TestTheCheckerFailsABrokenRunner builds a runner with two faults. Its every snapshot is
// a faithful copy of the first: the test kills it after the third, and requires a stale
// snapshot to be reported. And its token comparisons are always true: the test freezes it
// until its task is taken over, and requires a stale write to be reported.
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
