// Tells a server that is silent from one that is only taking its time.
//
// A frozen server's kernel still accepts connections, and a healthy one may say nothing for hours
// while a command runs. So while a request is quiet, the server is asked for its health.

/** How long a request may be idle before the server is asked. */
const quietMs = 6000;
/** It is asked twice, since this process may itself have been stopped during one try. */
const probes = 2;
const probeTimeoutMs = 7000;

export const silenceMs = quietMs + probes * probeTimeoutMs;

/** The server has answered neither a request nor a check of its health. */
export class Silence extends Error {
  constructor() {
    super(`it has been silent for ${silenceMs / 1000}s`);
  }
}

export interface Watch {
  /** Ends the wait. */
  onSilence(cause: Silence): void;
  /** Changes while data moves. */
  progress?(): number;
  /** The server sends keep-alives. So a silence counts even if another behind its address is healthy. */
  neverQuiet?: boolean | undefined;
}

/** Watches one server, for all of a client's requests. */
export class Watchdog {
  readonly #checkHealth: (signal: AbortSignal) => Promise<void>;
  #verdict: Promise<boolean> | undefined;

  constructor(checkHealth: (signal: AbortSignal) => Promise<void>) {
    this.#checkHealth = checkHealth;
  }

  /** Awaits something from the server. */
  async watch<T>(work: Promise<T>, { onSilence, progress = () => 0, neverQuiet }: Watch): Promise<T> {
    let waiting = true;
    let timer: NodeJS.Timeout | undefined;
    const arm = () => {
      const before = progress();
      const check = async () => {
        const silent = neverQuiet || (progress() === before && !(await this.#answers()) && progress() === before);
        if (waiting) silent ? onSilence(new Silence()) : arm();
      };
      timer = setTimeout(() => setImmediate(check), neverQuiet ? silenceMs : quietMs); // first read what has come
    };
    arm();
    try {
      return await work;
    } finally {
      waiting = false;
      clearTimeout(timer);
    }
  }

  #answers(): Promise<boolean> {
    this.#verdict ??= this.#probe().then((answers) => {
      setTimeout(() => (this.#verdict = undefined), answers ? quietMs : 0).unref();
      return answers;
    });
    return this.#verdict;
  }

  /** Takes any answer, and a refused connection too: such a server ends its requests itself. */
  async #probe(): Promise<boolean> {
    for (let tries = 0; tries < probes; tries++) {
      const timeout = AbortSignal.timeout(probeTimeoutMs);
      await this.#checkHealth(timeout);
      if (!timeout.aborted) return true;
    }
    return false;
  }
}
