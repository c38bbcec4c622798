// Requests to the server, and patience with its outages.

import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { buffer } from "node:stream/consumers";
import tls from "node:tls";
import { type Abortable, onAbort } from "./abort.js";
import { isLoopback, parseURL } from "./address.js";
import { RekindleError, refusal, UnreachableError } from "./errors.js";
import { Outage, type Repeat } from "./outage.js";
import { Silence, Watchdog } from "./silence.js";
import { encode } from "./specs.js";

export type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

export interface Request extends Abortable {
  query?: Record<string, string | number | boolean | readonly string[] | undefined>;
  headers?: Record<string, string>;
  /** The body, as any value that can be JSON. */
  json?: unknown;
  /** Or a function that reads the body from its start, once for each try. */
  read?: () => Chunks;
  repeat?: Repeat;
  patienceMs?: number;
}

/** A success whose body has yet to be read. Leaving a loop over it closes it. */
export interface Answer extends AsyncIterable<Buffer> {
  headers: http.IncomingHttpHeaders;
  close(): void;
}

export interface Settings {
  url: string;
  token: string;
  caFile: string | undefined;
  patienceMs: number | undefined;
  agent: http.Agent | undefined;
}

const keepAliveHeader = "Rekindle-Keep-Alive";
/** A server that hangs up on each follower sooner than this has not recovered. */
export const steadyMs = 5000;
/** An idle connection is closed before a server or a proxy would, which could race with a request. */
const idleMs = 4000;
const newline = 0x0a;

/** One server's address, and the connections to it. */
export class Server {
  /** The address, without a password or a last slash. */
  readonly name: string;
  readonly isLoopback: boolean;
  readonly callPatienceMs: number;
  readonly followPatienceMs: number;
  readonly watchdog = new Watchdog((signal) => this.#checkHealth(signal));
  /** The address is right, so a refused connection is an outage. */
  reached = false;

  readonly #secure: boolean;
  readonly #headers: Record<string, string> = {};
  readonly #agent: http.Agent;
  readonly #ownsAgent: boolean;
  #closed = false;

  constructor({ url: address, token, caFile, patienceMs, agent }: Settings) {
    const url = parseURL(address);
    if (!/^[ -~]*$/.test(token)) throw new TypeError("the token holds a character that no token has");
    if (patienceMs !== undefined && !(patienceMs >= 0)) throw new TypeError("patienceMs must be 0 or more");
    if (token) this.#headers.Authorization = `Bearer ${token}`;
    else if (url.username) {
      const login = decodeURIComponent(`${url.username}:${url.password}`);
      this.#headers.Authorization = `Basic ${Buffer.from(login).toString("base64")}`;
    }
    this.name = url.origin + url.pathname.replace(/\/+$/, "");
    this.isLoopback = isLoopback(url);
    this.callPatienceMs = patienceMs ?? 30_000;
    this.followPatienceMs = patienceMs ?? 600_000;
    this.#secure = url.protocol === "https:";
    this.#ownsAgent = !agent;
    const pool = { keepAlive: true, timeout: idleMs };
    this.#agent = agent ?? (this.#secure ? new https.Agent({ ...pool, ...trusting(caFile) }) : new http.Agent(pool));
  }

  close(): void {
    this.#closed = true;
    if (this.#ownsAgent) this.#agent.destroy();
  }

  /** What any connection to the server is made with. */
  connection(): { agent: http.Agent; headers: Record<string, string> } {
    if (this.#closed) throw new RekindleError("the client is closed");
    return { agent: this.#agent, headers: this.#headers };
  }

  /** Exchanges JSON through an outage. */
  call<T = void>(method: string, path: string, request: Request): Promise<T> {
    return this.persist(request, async () => {
      const body = await buffer(await this.open(method, path, request));
      return body.length > 0 ? this.parse<T>(body) : (undefined as T);
    });
  }

  /** Repeats an attempt through an outage. */
  async persist<T>({ signal, repeat, patienceMs }: Request, attempt: () => Promise<T>): Promise<T> {
    for (const outage = new Outage(patienceMs ?? this.callPatienceMs, repeat); ; ) {
      try {
        return await attempt();
      } catch (error) {
        await this.#sitOut(outage, error, signal);
      }
    }
  }

  /**
   * Yields each whole line of a stream, and asks again with a new request after a break.
   * The server cuts the connection when it fails or stops, so a stream that ends cleanly is complete.
   */
  async *follow(path: string, resume: () => Request, signal: AbortSignal | undefined): AsyncGenerator<string, void> {
    for (const outage = new Outage(this.followPatienceMs); ; ) {
      let opened = Number.POSITIVE_INFINITY;
      try {
        const { query = {}, headers } = resume();
        const answer = await this.open("GET", path, {
          query,
          headers: { ...headers, [keepAliveHeader]: "true" },
          signal,
        });
        opened = performance.now();
        let rest: Buffer = Buffer.alloc(0);
        for await (const chunk of answer) {
          rest = Buffer.concat([rest, chunk]);
          for (let end = rest.indexOf(newline); end >= 0; rest = rest.subarray(end + 1), end = rest.indexOf(newline)) {
            outage.end();
            signal?.throwIfAborted();
            if (end > 0) yield rest.toString("utf8", 0, end); // or it is a keep-alive, or ends an event
          }
        }
        if (rest.length === 0) return;
        throw this.unreachable(new Error("the answer was cut off"), true);
      } catch (error) {
        if (performance.now() - opened > steadyMs) outage.end();
        await this.#sitOut(outage, error, signal);
      }
    }
  }

  /** Makes one request. */
  async open(method: string, path: string, { query = {}, headers, json, read, signal }: Request): Promise<Answer> {
    signal?.throwIfAborted();
    const body = json === undefined ? undefined : encode(json);
    const request = this.#begin(method, path + queryString(query), {
      ...(body !== undefined && { "Content-Type": "application/json", "Content-Length": Buffer.byteLength(body) }),
      ...headers,
    });
    let [sent, uploaded] = [false, 0];
    /** Why this side ended the request, which says more than the broken connection that follows. */
    let ended: { cause: unknown } | undefined;
    const end = (cause: unknown) => {
      ended ??= { cause };
      request.destroy();
    };
    const forget = onAbort(signal, () => end(signal?.reason));
    const watch = async <T>(work: Promise<T>, neverQuiet = false) => {
      try {
        return await this.watchdog.watch(work, { onSilence: end, progress: () => uploaded, neverQuiet });
      } catch (error) {
        forget();
        throw ended && !(ended.cause instanceof Silence) ? ended.cause : this.unreachable(ended?.cause ?? error, sent);
      }
    };

    request.once("socket", (socket) => {
      if (request.reusedSocket || (!socket.connecting && !this.#secure)) sent = true;
      else socket.once(this.#secure ? "secureConnect" : "connect", () => (sent = true));
    });
    const answered = new Promise<http.IncomingMessage>((resolve, reject) => {
      request.once("response", resolve).on("error", reject);
    });
    if (read) upload(request, read, (bytes) => (uploaded += bytes)).catch(end);
    else request.end(body);
    const response = await watch(answered);
    this.reached = true;

    const close = () => {
      forget();
      if (!response.readableEnded || !request.writableEnded) request.destroy();
    };
    const answer: Answer = {
      headers: response.headers,
      close,
      async *[Symbol.asyncIterator]() {
        const chunks = response[Symbol.asyncIterator]();
        try {
          const more = () => watch(chunks.next(), headers?.[keepAliveHeader] !== undefined);
          for (let next = await more(); !next.done; next = await more()) yield next.value;
          signal?.throwIfAborted();
        } finally {
          close();
        }
      },
    };
    const status = response.statusCode ?? 0;
    if (status >= 300) throw refusal(this.name, status, response.headers, await buffer(answer));
    return answer;
  }

  parse<T>(data: Buffer | string): T {
    try {
      return JSON.parse(data.toString());
    } catch (cause) {
      throw new RekindleError(`${this.name} does not answer as a Rekindle server does`, { cause });
    }
  }

  unreachable(cause: unknown, sent: boolean): UnreachableError {
    const { message, code } = cause as NodeJS.ErrnoException;
    let hint = "";
    if (/CERT|SIGNATURE/.test(code ?? "")) hint = "; to trust a private authority, set REKINDLE_CA_FILE";
    else if (!sent && !this.reached)
      hint = "; start one with `rekindle dev`, or set REKINDLE_URL to the address of yours";
    return new UnreachableError(`cannot reach the server at ${this.name}: ${message || code}${hint}`, sent, { cause });
  }

  /** An address that has never answered is reported at once. */
  #sitOut(outage: Outage, error: unknown, signal: AbortSignal | undefined): Promise<void> {
    const absent = error instanceof UnreachableError && (!error.sent || error.cause instanceof Silence);
    if (absent && !this.reached) throw error;
    return outage.sitOut(error, signal);
  }

  #begin(method: string, path: string, headers: http.OutgoingHttpHeaders, signal?: AbortSignal): http.ClientRequest {
    const { agent, headers: always } = this.connection();
    const options = { method, agent, headers: { ...headers, ...always }, ...(signal && { signal }) };
    return (this.#secure ? https : http).request(this.name + path, options);
  }

  async #checkHealth(signal: AbortSignal): Promise<void> {
    if (this.#closed) return;
    await new Promise((resolve) => {
      this.#begin("GET", "/healthz", {}, signal)
        .once("socket", (socket) => socket.unref())
        .once("response", (response) => resolve(response.resume()))
        .on("error", resolve)
        .end();
    });
  }
}

/** Rejects only if the body cannot be read, and then never ends it, which would pass a part off as the whole. */
async function upload(request: http.ClientRequest, read: () => Chunks, sent: (bytes: number) => void): Promise<void> {
  let drained = () => {};
  request.on("drain", () => drained()).once("close", () => drained());
  for await (const chunk of read()) {
    if (request.destroyed) return;
    if (!request.write(chunk)) await new Promise<void>((resolve) => (drained = resolve));
    sent(chunk.length);
  }
  request.end();
}

function queryString(query: NonNullable<Request["query"]>): string {
  const pairs = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) pairs.append(name, String(value));
  }
  return pairs.size > 0 ? `?${pairs}` : "";
}

/** Node takes authorities only in place of its own, so those are listed too. */
function trusting(caFile: string | undefined): https.AgentOptions {
  if (!caFile) return {};
  const pem = readFileSync(caFile);
  try {
    new X509Certificate(pem);
  } catch (cause) {
    throw new TypeError(`${caFile} holds no PEM certificate`, { cause });
  }
  const extra = process.env.NODE_EXTRA_CA_CERTS;
  const ca = [...tls.rootCertificates, pem, ...(extra ? [readFileSync(extra)] : [])];
  return { secureContext: tls.createSecureContext({ ca }) };
}
