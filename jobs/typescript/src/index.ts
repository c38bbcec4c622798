// Submit and follow Rekindle tasks, and work in sandboxes. Code that runs inside a task imports "rekindle/task".

/// <reference types="node" preserve="true" />

export type { Abortable } from "./abort.js";
export { Attachment, type ProcessOutput } from "./attachment.js";
export {
  Client,
  type ClientOptions,
  type Owned,
  type SandboxFilter,
  type ScheduleFields,
  type TaskFilter,
} from "./client.js";
export {
  APIError,
  ConflictError,
  FullError,
  InvalidError,
  LostError,
  NotFoundError,
  OutputLostError,
  RekindleError,
  UnauthorizedError,
  UnavailableError,
  UnreachableError,
} from "./errors.js";
export { Process } from "./process.js";
export { Sandbox } from "./sandbox.js";
export type * as schemas from "./schemas.js";
export type {
  Advice,
  Attempt,
  Checkpoint,
  Delivery,
  DeliveryTry,
  Entry,
  Event,
  ExecResult,
  Exit,
  HostTraffic,
  Identity,
  Image,
  Overrides,
  PortURL,
  Process as ProcessStatus,
  Progress,
  Sandbox as SandboxStatus,
  SandboxChange,
  Schedule,
  Secret,
  Snapshot,
  Status as TaskStatus,
  Wait,
} from "./schemas.js";
export type {
  Command,
  ExecFields,
  FileSource,
  LocalPath,
  ProcessFields,
  SandboxFields,
  TaskFields,
  TaskRef,
} from "./specs.js";
export { hasEnded, type Output, type OutputOptions, Task } from "./task.js";

/** The file of "rekindle/task". It needs no other, so it can travel with a task: `files: { "task.mjs": taskModule }`. */
export const taskModule: URL = new URL("./guest.js", import.meta.url);
