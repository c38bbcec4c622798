import { delay } from "./abort.js";
import { UnavailableError, UnreachableError } from "./errors.js";
import { Silence, silenceMs } from "./silence.js";

/**
 * Which failures of a request are followed by another try. `unsent` is for one that would do harm
 * if acted on twice, and `unanswered` for one whose caller wants to hear of a 503.
 */
export type Repeat = "unsent" | "unanswered" | "always";

const firstDelayMs = 100;
const maxDelayMs = 2000;

/** Paces the repeats of one call, and gives up on an outage that outlasts the patience. */
export class Outage {
  #began: number | undefined;
  #delayMs = firstDelayMs;

  constructor(
    private readonly patienceMs: number,
    private readonly repeat: Repeat = "always",
  ) {}

  /** Notes that the call is served again, so that the next outage gets all of the patience. */
  end(): void {
    this.#began = undefined;
    this.#delayMs = firstDelayMs;
  }

  /** Returns when it is time to try again, or throws the error. */
  async sitOut(error: unknown, signal: AbortSignal | undefined): Promise<void> {
    signal?.throwIfAborted();
    const silent = error instanceof UnreachableError && error.cause instanceof Silence;
    this.#began ??= performance.now() - (silent ? silenceMs : 0);
    if (!this.#covers(error) || performance.now() - this.#began >= this.patienceMs) throw error;
    await delay(this.#delayMs * (0.5 + Math.random()), signal);
    this.#delayMs = Math.min(this.#delayMs * 1.5, maxDelayMs);
  }

  #covers(error: unknown): boolean {
    if (error instanceof UnreachableError) return this.repeat !== "unsent" || !error.sent;
    return this.repeat === "always" && error instanceof UnavailableError;
  }
}
