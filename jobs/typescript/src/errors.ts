// What a call rejects with, and how a problem document becomes that.

import type { IncomingHttpHeaders } from "node:http";
import type { Problem } from "./schemas.js";

/** The base of this package's errors. An aborted call rejects with its signal's reason instead. */
export class RekindleError extends Error {
  override name = this.constructor.name;
}

/** No whole answer came from the server. Unless `sent` is false, it may have acted. */
export class UnreachableError extends RekindleError {
  constructor(
    message: string,
    readonly sent: boolean,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** Some output was gone before it was read, `lost` bytes of it. All the rest has been yielded. */
export class OutputLostError extends RekindleError {
  constructor(readonly lost: number) {
    super(`${lost} bytes of output are no longer kept`);
  }
}

/** A refusal. Its message is fit to show to a user. */
export class APIError extends RekindleError {
  constructor(
    detail: string,
    /** The HTTP status. */
    readonly status: number,
    /** The field at fault, if any. */
    readonly field = "",
    /** How many seconds the server asks the caller to wait. */
    readonly retryAfter?: number,
  ) {
    super(detail);
  }
}

/** The request is malformed or too large. */
export class InvalidError extends APIError {}
/** The token is missing or unknown, or is another owner's. */
export class UnauthorizedError extends APIError {}
/** There is no such task, sandbox, image, secret, process or file. */
export class NotFoundError extends APIError {}
/** The id has another spec, or its task is in the wrong state. */
export class ConflictError extends APIError {}
/** The sandbox's VM or runner died. Waking it brings back its last saved files. */
export class LostError extends APIError {}
/** The service is down, or has no room for a sandbox. Try again in `retryAfter` seconds. */
export class UnavailableError extends APIError {}
/** Storage is full. */
export class FullError extends APIError {}

const kinds: Record<number, typeof APIError> = {
  400: InvalidError,
  401: UnauthorizedError,
  403: UnauthorizedError,
  404: NotFoundError,
  409: ConflictError,
  410: LostError,
  413: InvalidError,
  422: InvalidError,
  502: UnavailableError,
  503: UnavailableError,
  504: UnavailableError,
  507: FullError,
};

/** The class of error for an HTTP status. */
export const kindOf = (status: number): typeof APIError => kinds[status] ?? APIError;

/** The error that an answer other than a success stands for. */
export function refusal(server: string, status: number, headers: IncomingHttpHeaders, body: Buffer): APIError {
  const problem = parseProblem(body);
  const redirect = headers.location ? `; it redirects to ${headers.location}` : "";
  const detail = problem?.detail ?? `${server} answered ${status}, and not as a Rekindle server does${redirect}`;
  const delay = headers["retry-after"] ?? "";
  return new (kindOf(status))(detail, status, problem?.field, /^\d+$/.test(delay) ? Number(delay) : undefined);
}

function parseProblem(body: Buffer): Problem | undefined {
  try {
    const problem = JSON.parse(body.toString());
    return typeof problem.detail === "string" ? problem : undefined;
  } catch {
    return undefined;
  }
}
