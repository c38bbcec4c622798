// Generated from schemas/openapi.json by `npm run generate`. Do not edit.

export interface Schemas {
  Advice?: Advice;
  Attempt?: Attempt;
  Blob?: Blob;
  Checkpoint?: Checkpoint;
  Concurrency?: Concurrency;
  Control?: Control;
  Delivery?: Delivery;
  DeliveryTry?: DeliveryTry;
  Edit?: Edit;
  EditResult?: EditResult;
  Entry?: Entry;
  Event?: Event;
  Exec?: Exec;
  ExecResult?: ExecResult;
  Exit?: Exit;
  ForkSpec?: ForkSpec;
  Health?: Health;
  History?: History;
  HostTraffic?: HostTraffic;
  Identity?: Identity;
  Image?: Image;
  ImagePage?: ImagePage;
  ImageSpec?: ImageSpec;
  Listing?: Listing;
  MemorySample?: MemorySample;
  MemorySeries?: MemorySeries;
  Output?: Output;
  Overrides?: Overrides;
  PortURL?: PortURL;
  Problem?: Problem;
  Process?: Process;
  ProcessList?: ProcessList;
  Progress?: Progress;
  Rekeyed?: Rekeyed;
  Runner?: Runner;
  RunnerList?: RunnerList;
  Sandbox?: Sandbox;
  SandboxChange?: SandboxChange;
  SandboxPage?: SandboxPage;
  SandboxSpec?: SandboxSpec;
  Schedule?: Schedule;
  SchedulePage?: SchedulePage;
  ScheduleSpec?: ScheduleSpec;
  Secret?: Secret;
  SecretPage?: SecretPage;
  SecretSpec?: SecretSpec;
  SignalRequest?: SignalRequest;
  Snapshot?: Snapshot;
  Status?: Status;
  Task?: Task;
  TaskList?: TaskList;
  TaskPage?: TaskPage;
  Terminal?: Terminal;
  Traffic?: Traffic;
  Wait?: Wait;
  WebhookSecret?: WebhookSecret;
}
export interface Advice {
  /**
   * What to offer. Absent if there is nothing to do but wait, and more may be added.
   */
  action?: "retry" | "open" | "signal" | "secret" | "runners" | "wake";
  /**
   * With retry: those most likely to need a change.
   */
  fields?: string[];
  /**
   * With secret: its name, if that is known.
   */
  secret?: string;
  /**
   * With signal: its name.
   */
  signal?: string;
  suggested?: Overrides;
  /**
   * With open: the task to look at.
   */
  task?: string;
  /**
   * Whole sentences, to show as they are.
   */
  text: string;
}
export interface Overrides {
  /**
   * A list of words, or a string for /bin/sh -c.
   */
  command?: string[] | string;
  disk?: string;
  /**
   * Merged into the task's variables.
   */
  env?: {
    [k: string]: string;
  };
  image?: string;
  max_memory?: string;
  memory?: string;
  queue?: string;
  stall_timeout?: string;
  timeout?: string;
}
export interface Attempt {
  began_with: "nothing" | "checkpoint" | "snapshot";
  driver: string;
  ended_at?: string;
  exit_code?: number;
  /**
   * Why it could not begin with the task's snapshot.
   */
  fallback?: string;
  /**
   * Its newest grant.
   */
  memory_bytes: number;
  /**
   * Why it ended, in plain words.
   */
  message?: string;
  number: number;
  outcome?:
    "succeeded" | "exit" | "oom" | "stalled" | "lost" | "drained" | "suspended" | "setup" | "timeout" | "cancelled";
  peak_memory_bytes: number;
  /**
   * The seq of the last checkpoint when it began, or 0.
   */
  resumed_from: number;
  runner: string;
  /**
   * The seq of the snapshot it began with.
   */
  snapshot?: number;
  started_at: string;
}
export interface Blob {
  /**
   * sha256:HEX of the body.
   */
  digest: string;
  size: number;
}
export interface Checkpoint {
  seq: number;
  time: string;
}
export interface Concurrency {
  /**
   * Any text, such as a customer's id.
   */
  key: string;
  /**
   * Default: 1.
   */
  limit?: number;
}
export interface Control {
  exit?: Exit;
  offset?: number;
  signal?: string;
  terminal?: Terminal;
  type: "resize" | "signal" | "eof" | "skip" | "ping" | "exit";
}
export interface Exit {
  /**
   * Its status, or 128 plus the number of the fatal signal.
   */
  exit_code: number;
  /**
   * It was killed for memory. The sandbox lives.
   */
  oom: boolean;
  timed_out: boolean;
}
export interface Terminal {
  cols: number;
  rows: number;
}
export interface Delivery {
  /**
   * The webhook-id of each of its tries.
   */
  id: string;
  next_try_at?: string;
  state: "pending" | "delivered" | "failed";
  tries?: DeliveryTry[];
  type: "task.succeeded" | "task.failed" | "task.cancelled";
}
export interface DeliveryTry {
  /**
   * Why it failed.
   */
  error?: string;
  /**
   * The HTTP status of the reply, if there was one.
   */
  status?: number;
  /**
   * When it ended.
   */
  time: string;
}
export interface Edit {
  /**
   * What to put in its place.
   */
  new_text: string;
  /**
   * The text to replace. It must occur exactly once, unless replace_all is set.
   */
  old_text: string;
  replace_all?: boolean;
}
export interface EditResult {
  replacements: number;
}
export interface Entry {
  /**
   * The entry's own route. Unlike name, it is exact when the name is not UTF-8.
   */
  href: string;
  /**
   * The permission bits, in octal.
   */
  mode: string;
  modified_at: string;
  name: string;
  size: number;
  /**
   * Where a link points.
   */
  target?: string;
  type: "file" | "folder" | "link" | "other";
}
export interface Event {
  attempt: number;
  /**
   * The checkpoint's seq. On started: the one resumed from.
   */
  checkpoint?: number;
  /**
   * On progress.
   */
  done?: number;
  exit_code?: number;
  /**
   * Tells apart tasks that reused one id.
   */
  incarnation?: string;
  /**
   * On started and grew: the grant. On retrying: the next attempt's.
   */
  memory_bytes?: number;
  message?: string;
  /**
   * On retrying, waiting and final events: how the attempt ended.
   */
  outcome?:
    "succeeded" | "exit" | "oom" | "stalled" | "lost" | "drained" | "suspended" | "setup" | "timeout" | "cancelled";
  /**
   * On succeeded.
   */
  result?: unknown;
  /**
   * On started.
   */
  runner?: string;
  /**
   * Rises within a task; a repeat is the same event. 0 on rejected.
   */
  seq: number;
  /**
   * The snapshot's seq. On started: the one that the attempt begins with.
   */
  snapshot?: number;
  /**
   * On queued and rejected: the sequence that JetStream acknowledged.
   */
  submission?: number;
  task: string;
  time: string;
  /**
   * On progress.
   */
  total?: number;
  type:
    | "queued"
    | "started"
    | "progress"
    | "checkpoint"
    | "snapshot"
    | "grew"
    | "retrying"
    | "waiting"
    | "warning"
    | "cancelling"
    | "succeeded"
    | "failed"
    | "cancelled"
    | "rejected";
}
export interface Exec {
  /**
   * A list of words, or a string for /bin/sh -c.
   */
  command: string[] | string;
  /**
   * Variables, on top of the sandbox's.
   */
  env?: {
    [k: string]: string;
  };
  /**
   * Keep its standard input open, for whoever attaches.
   */
  open_stdin?: boolean;
  /**
   * Text for its standard input.
   */
  stdin?: string;
  terminal?: Terminal;
  /**
   * When it is killed: 10m for an exec, never for a background process.
   */
  timeout?: string;
  user?: string;
  workdir?: string;
}
export interface ExecResult {
  /**
   * Its status, or 128 plus the number of the fatal signal.
   */
  exit_code: number;
  /**
   * It was killed for memory. The sandbox lives.
   */
  oom: boolean;
  stderr: string;
  stdout: string;
  timed_out: boolean;
  /**
   * Output was left out.
   */
  truncated: boolean;
}
export interface ForkSpec {
  /**
   * Names the copy. Forking to the same id again returns the same copy.
   */
  id?: string;
}
export interface Health {
  status: "ok";
}
export interface History {
  /**
   * Give it back to get what follows, now or later.
   */
  cursor: number;
  /**
   * Oldest first. One whose seq has come before is a repeat.
   */
  events: Event[];
  /**
   * The page is full, so ask again at once.
   */
  more: boolean;
}
export interface HostTraffic {
  /**
   * TCP connections and UDP flows.
   */
  connections: number;
  /**
   * The name that the guest asked for, or else an address.
   */
  host: string;
  port: number;
  received_bytes: number;
  /**
   * The names of those whose values were sent to it.
   */
  secrets?: string[];
  sent_bytes: number;
}
export interface Identity {
  /**
   * The caller sees every owner's work.
   */
  admin: boolean;
  /**
   * Whose token it is. Empty for an administrator.
   */
  owner: string;
  /**
   * The server needs a token. If not, every caller is an administrator.
   */
  token: boolean;
}
export interface Image {
  /**
   * The size of the committed files.
   */
  bytes: number;
  /**
   * When the name was last set.
   */
  created_at: string;
  /**
   * What that reference led to, if there are files over it.
   */
  digest?: string;
  /**
   * The reference that it stands for, or that its files lie over.
   */
  image: string;
  /**
   * Tasks and sandboxes use it as named:NAME.
   */
  name: string;
  owner: string;
  /**
   * The sandbox whose files were committed.
   */
  sandbox?: string;
}
export interface ImagePage {
  images: Image[];
  /**
   * The cursor of the next page; empty on the last.
   */
  next: string;
}
export interface ImageSpec {
  /**
   * The name stands for this reference.
   */
  image?: string;
  /**
   * The name stands for this sandbox's image, with its files as they are now.
   */
  sandbox?: string;
}
export interface Listing {
  entries: Entry[];
  path: string;
}
export interface MemorySample {
  attempt: number;
  bytes: number;
  time: string;
}
export interface MemorySeries {
  /**
   * Oldest first: up to 128 for each of the last 8 attempts.
   */
  samples: MemorySample[];
}
export interface Output {
  attempt: number;
  cursor: number;
  data: string;
  /**
   * How many bytes before this piece are no longer kept. At the end, a piece with no data says so.
   */
  lost?: number;
  /**
   * How many bytes the task had written by the end of this piece, in all its attempts.
   */
  offset?: number;
  /**
   * On an attempt's first piece: how many bytes before it were written after the snapshot that the attempt began with. The task now does that work again.
   */
  repeats?: number;
  stream: "stdout" | "stderr";
}
export interface PortURL {
  /**
   * The link must be opened before this time.
   */
  expires_at: string;
  /**
   * Lets a browser in without a token. Whoever has it can use the port.
   */
  link: string;
  public: boolean;
  /**
   * It needs the owner's token, unless the port is public.
   */
  url: string;
}
export interface Problem {
  /**
   * Of several tasks, the ids admitted before this one was refused.
   */
  accepted?: string[];
  /**
   * What went wrong, in words fit for a user.
   */
  detail: string;
  /**
   * For a command that could not be started, what a shell would give: 126 or 127.
   */
  exit_code?: number;
  /**
   * The field or parameter at fault.
   */
  field?: string;
  status: number;
  title: string;
  /**
   * urn:rekindle:no-room when no runner can host a sandbox. Else about:blank: the status tells the kind.
   */
  type: string;
}
export interface Process {
  command: string[];
  /**
   * A command left it behind. It has no output to attach to, and is listed only while it runs.
   */
  detached?: boolean;
  exit?: Exit;
  /**
   * The sandbox's own command has the id service.
   */
  id: string;
  /**
   * Its id in the sandbox, once that is known.
   */
  pid?: number;
  started_at: string;
  terminal: boolean;
}
export interface ProcessList {
  processes: Process[];
}
export interface Progress {
  done: number;
  message: string;
  total: number;
}
export interface Rekeyed {
  changed: number;
  key_id: string;
  /**
   * Up to 100 secrets, as OWNER/NAME, that are under a key which the server lacks.
   */
  unreadable?: string[];
}
export interface Runner {
  draining: boolean;
  driver: string;
  free_memory_bytes: number;
  /**
   * The folders from which it reads oci: and docker-archive: images.
   */
  local_images?: string[];
  /**
   * Its limit, or if none is set, how many it could run just now.
   */
  max_vms: number;
  /**
   * It starts nothing for an owner who has so many in the whole fleet.
   */
  max_vms_per_owner?: number;
  /**
   * The largest grant that it could give.
   */
  memory_bytes: number;
  name: string;
  /**
   * Why it takes no snapshots, if it does not.
   */
  no_snapshots?: string;
  /**
   * In priority order.
   */
  queues: string[];
  seen_at: string;
  /**
   * Runners of one kind restore each other's snapshots. It names the monitor, the processor and the key.
   */
  snapshot_kind?: string;
  vms: number;
}
export interface RunnerList {
  runners: Runner[];
}
export interface Sandbox {
  advice?: Advice;
  /**
   * An E2B SDK made it, with public traffic allowed.
   */
  all_ports_public?: boolean;
  /**
   * What it last woke with. Only a snapshot brings its processes back.
   */
  began_with?: "nothing" | "checkpoint" | "snapshot";
  checkpoint?: Checkpoint;
  created_at: string;
  driver?: string;
  /**
   * The sandbox that it began as a copy of.
   */
  forked_from?: string;
  id: string;
  image_digest?: string;
  /**
   * Why it sleeps or was lost, or what it is busy with, in plain words.
   */
  message: string;
  /**
   * Where it runs, or last ran.
   */
  runner?: string;
  /**
   * Its saved files hold all that was written before this time. Absent until there are any.
   */
  saved_at?: string;
  spec: SandboxSpec;
  state: "running" | "sleeping" | "lost";
  tags: {
    [k: string]: string;
  };
  /**
   * When the timeout that an E2B SDK has set runs out.
   */
  timeout_at?: string;
}
export interface SandboxSpec {
  /**
   * How soon changed files are saved, or off. Default 5s.
   */
  checkpoint_every?: string;
  /**
   * Runs as a service, at each boot.
   */
  command?: string[] | string;
  disk?: string;
  env?: {
    [k: string]: string;
  };
  files?: {
    [k: string]:
      | string
      | {
          blob: string;
        }
      | {
          path: string;
          task: string;
        };
  };
  /**
   * Start with this task's image, settings and newest saved files.
   */
  from_task?: string;
  /**
   * Names the sandbox. Creating the same id again returns the same sandbox.
   */
  id?: string;
  /**
   * Longest time with no call, foreground command or tunnel.
   */
  idle_timeout?: string;
  /**
   * Required, unless from_task is set.
   */
  image?: string;
  /**
   * The ceiling to which memory grows, while its runner has room. Default: memory.
   */
  max_memory?: string;
  memory?: string;
  network?:
    | ("public" | "none")
    | {
        allow: string[];
      };
  /**
   * What becomes of the sandbox then.
   */
  on_idle?: "sleep" | "delete";
  owner?: string;
  persist?: "all" | string[];
  /**
   * Ports whose URLs need no token.
   */
  public_ports?: number[];
  /**
   * Which runners may host it.
   */
  queue?: string;
  secrets?: string[];
  /**
   * Run the image's own command as the service.
   */
  start?: boolean;
  tags?: {
    [k: string]: string;
  };
  user?: string;
  vcpus?: number;
  workdir?: string;
}
export interface SandboxChange {
  idle_timeout?: string;
  /**
   * Replaces the rules, and resets the connections that they do not allow. Dropping a domain resets those to the other domains too.
   */
  network?:
    | ("public" | "none")
    | {
        allow: string[];
      };
  /**
   * Replaces the list. An empty one makes every port private.
   */
  public_ports?: number[];
  /**
   * Tags to set. One that is null is deleted.
   */
  tags?: {
    [k: string]: string | null;
  };
}
export interface SandboxPage {
  /**
   * The cursor of the next page; empty on the last.
   */
  next: string;
  sandboxes: Sandbox[];
}
export interface Schedule {
  created_at: string;
  /**
   * Five fields, or six with seconds first; or @hourly, @daily, @weekly, @monthly, @yearly or @every DURATION.
   */
  cron: string;
  id: string;
  last_due_at?: string;
  /**
   * The id of the newest task that it made.
   */
  last_task?: string;
  /**
   * Why the last due time has made no task.
   */
  message?: string;
  /**
   * The next due time. Absent while it is paused.
   */
  next_at?: string;
  /**
   * What a due time does while an earlier task has not ended. Default: skip.
   */
  overlap?: "skip" | "queue" | "allow";
  owner: string;
  paused: boolean;
  task: Task;
  /**
   * A zone such as Europe/Berlin. Default: UTC.
   */
  timezone?: string;
}
export interface Task {
  /**
   * Ids of tasks that must succeed first. If one does not, this one fails.
   */
  after?: string[];
  /**
   * Interval of automatic checkpoints of the files.
   */
  checkpoint_every?: string;
  /**
   * Replaces the image's command.
   */
  command?: string[] | string;
  concurrency?: Concurrency;
  /**
   * Room for changes on top of the image.
   */
  disk?: string;
  /**
   * Replaces the image's entrypoint.
   */
  entrypoint?: string[] | string;
  /**
   * Variables, on top of the image's.
   */
  env?: {
    [k: string]: string;
  };
  /**
   * Files to start with, by path relative to the working folder.
   */
  files?: {
    [k: string]:
      | string
      | {
          blob: string;
        }
      | {
          path: string;
          task: string;
        };
  };
  /**
   * Names the task. The same id and spec again is the same task.
   */
  id?: string;
  /**
   * A registry reference, oci:PATH or docker-archive:PATH.
   */
  image: string;
  /**
   * Any JSON, found at /run/rekindle/input.json.
   */
  input?: unknown;
  /**
   * The ceiling to which memory grows while the task runs.
   */
  max_memory?: string;
  /**
   * What the task's processes may use at first.
   */
  memory?: string;
  /**
   * What the task may connect to.
   */
  network?:
    | ("public" | "none")
    | {
        allow: string[];
      };
  /**
   * Whether a child's OOM kill ends the attempt.
   */
  on_oom?: "task" | "process";
  /**
   * Whose task it is.
   */
  owner?: string;
  /**
   * Which files a checkpoint holds.
   */
  persist?: "all" | string[];
  /**
   * Higher goes first among its owner's tasks. From -1000 to 1000.
   */
  priority?: number;
  /**
   * Which runners may take the task.
   */
  queue?: string;
  /**
   * Failed attempts in a row that are retried.
   */
  retries?: number;
  /**
   * Which non-zero exits are retried.
   */
  retry_on_exit?: boolean | number[];
  /**
   * Names of secrets. Each is a variable that holds a placeholder, or the value of one that is exposed.
   */
  secrets?: string[];
  /**
   * Interval of snapshots of the whole VM, or off, which also rules them out at a drain, a move or a wait.
   */
  snapshot_every?: string;
  /**
   * Longest time with no output, progress or checkpoint.
   */
  stall_timeout?: string;
  /**
   * It starts no earlier.
   */
  start_at?: string;
  /**
   * From SIGTERM to SIGKILL.
   */
  stop_grace_period?: string;
  /**
   * Labels to find the task by.
   */
  tags?: {
    [k: string]: string;
  };
  /**
   * Running time, summed over attempts.
   */
  timeout?: string;
  /**
   * NAME, UID or either with :GROUP. The image's, else root.
   */
  user?: string;
  /**
   * Virtual CPUs.
   */
  vcpus?: number;
  /**
   * A URL that gets the final status.
   */
  webhook?: string;
  /**
   * The working folder: the image's, else /workspace.
   */
  workdir?: string;
}
export interface SchedulePage {
  /**
   * The cursor of the next page; empty on the last.
   */
  next: string;
  schedules: Schedule[];
}
export interface ScheduleSpec {
  /**
   * Five fields, or six with seconds first; or @hourly, @daily, @weekly, @monthly, @yearly or @every DURATION.
   */
  cron: string;
  /**
   * What a due time does while an earlier task has not ended. Default: skip.
   */
  overlap?: "skip" | "queue" | "allow";
  task: Task;
  /**
   * A zone such as Europe/Berlin. Default: UTC.
   */
  timezone?: string;
}
export interface Secret {
  expose?: boolean;
  headers?: string[];
  hosts?: string[];
  /**
   * Names the key that it is encrypted under.
   */
  key_id: string;
  /**
   * What a task lists under secrets, and the name of its variable.
   */
  name: string;
  owner: string;
  updated_at: string;
}
export interface SecretPage {
  /**
   * The cursor of the next page; empty on the last.
   */
  next: string;
  secrets: Secret[];
}
export interface SecretSpec {
  /**
   * The guest gets the value itself, as a variable.
   */
  expose?: boolean;
  /**
   * The headers in which the placeholder is replaced. Default: the usual ones for credentials.
   */
  headers?: string[];
  /**
   * The guest gets a placeholder, and HTTPS requests to these get the value: each a domain, *.DOMAIN or an address, with :PORT unless that is 443.
   */
  hosts?: string[];
  /**
   * No call ever returns it.
   */
  value: string;
}
export interface SignalRequest {
  /**
   * A name such as TERM, or a number.
   */
  signal: string;
}
export interface Snapshot {
  /**
   * What it stored: the changes since the one before, compressed.
   */
  bytes: number;
  seq: number;
  time: string;
}
export interface Status {
  advice?: Advice;
  attempts: Attempt[];
  /**
   * It was asked to stop, and runs out its grace period.
   */
  cancelling?: boolean;
  checkpoint?: Checkpoint;
  created_at: string;
  /**
   * Those to its webhook: one for each time that it has ended, oldest first.
   */
  deliveries?: Delivery[];
  ended_at?: string;
  /**
   * The last attempt's, once the task has ended.
   */
  exit_code?: number;
  id: string;
  image_digest?: string;
  /**
   * Why the task waits or failed, in plain words.
   */
  message: string;
  /**
   * What its next attempt, or a retry with no changes, begins with. Absent while it runs, and once it has succeeded.
   */
  next_memory_bytes?: number;
  /**
   * The task that spawned it.
   */
  parent?: string;
  progress?: Progress;
  result?: unknown;
  snapshot?: Snapshot;
  spec: Task;
  state: "queued" | "running" | "retrying" | "waiting" | "succeeded" | "failed" | "cancelled";
  /**
   * The tasks, signals and times that it waits for.
   */
  waits_for?: Wait[];
  /**
   * After it has run out of memory: what a retry begins with, as far as max_memory allows, unless that sets memory.
   */
  wanted_memory_bytes?: number;
}
export interface Wait {
  /**
   * The name of a signal.
   */
  signal?: string;
  /**
   * Those that have yet to end.
   */
  tasks?: string[];
  until?: string;
}
export interface TaskList {
  tasks: Status[];
}
export interface TaskPage {
  /**
   * The cursor of the next page; empty on the last.
   */
  next: string;
  tasks: Status[];
}
export interface Traffic {
  /**
   * The busiest first. After 200, the rest are added up as (others).
   */
  hosts: HostTraffic[];
}
export interface WebhookSecret {
  owner: string;
  /**
   * whsec_ and then base64, as the libraries of Standard Webhooks take it.
   */
  secret: string;
}
