// Calls the HTTP API. Paths are relative, so a proxy may serve all of it under a prefix.

const tokenKey = "rekindle-token";

/** The token lasts as long as its tab, and travels only in the Authorization header. */
export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (value) => sessionStorage.setItem(tokenKey, value),
  clear: () => sessionStorage.removeItem(tokenKey),
};

/** A refusal by the server, in its words, with the field at fault if it names one. The status is 0 if no answer came. */
export class Problem extends Error {
  constructor(status, detail, field) {
    super(detail);
    Object.assign(this, { status, field });
  }

  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export const unanswered = new Problem(0, "the server does not answer");

const cutOff = () => Promise.reject(new Problem(0, "the answer was cut off"));

let skew = 0;

/** The server's time, in milliseconds. */
export const now = () => Date.now() + skew;

function setClock(response) {
  const ahead = Date.parse(response.headers.get("Date")) + 500 - Date.now();
  if (!(Math.abs(ahead - skew) < 2000)) skew = ahead || 0; // the header counts whole seconds
}

/** Takes the options of fetch. The readers below also call options.heard, whenever a part of the answer arrives. */
export async function request(path, { headers, ...options } = {}) {
  const authorization = token.get() && { Authorization: `Bearer ${token.get()}` };
  const response = await fetch(path, { ...options, cache: "no-store", headers: { ...headers, ...authorization } })
    .catch(() => Promise.reject(unanswered));
  setClock(response);
  if (response.ok) return response;
  if (response.status === 401 && !options.signal?.aborted) dispatchEvent(new Event("unauthorized"));
  const problem = await response.json().catch(() => ({}));
  throw new Problem(response.status, problem.detail ?? `the server answered ${response.status}`, problem.field);
}

/** Yields the body of a response, or of the response to a path. The readers below take either. */
async function* chunks(source, options) {
  const reader = (source instanceof Response ? source : await request(source, options)).body?.getReader();
  try {
    while (reader) {
      options?.heard?.();
      const { done, value } = await reader.read().catch(cutOff);
      if (done) return;
      yield value;
    }
  } finally {
    reader?.cancel().catch(() => {}); // read has thrown the same error
  }
}

export const parse = (text) => JSON.parse(text, exactly);

export async function json(source, options) {
  const decoder = new TextDecoder();
  let text = "";
  for await (const chunk of chunks(source, options)) text += decoder.decode(chunk, { stream: true });
  return parse(text || "null");
}

/** Sends a body, if there is one, as JSON, and returns the answer's. */
export const send = (method, path, body) => json(path, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** Keeps a number that JavaScript would round, so that JSON.stringify writes it as it came. */
function exactly(_key, value, context) {
  return typeof value === "number" && context?.source && String(value) !== context.source ? JSON.rawJSON(context.source) : value;
}

/** Reads a number that exactly may have kept. */
export const number = (value) => Number(value?.rawJSON ?? value);

/** Yields an answer's whole lines as they arrive. */
export async function* lines(source, options) {
  const decoder = new TextDecoder();
  let partial = "";
  for await (const chunk of chunks(source, options)) {
    const whole = (partial + decoder.decode(chunk, { stream: true })).split("\n");
    partial = whole.pop();
    yield* whole;
  }
}

const peekLimit = 64 * 1024;

/** Reads the start of an answer as text, which is null if it holds a NUL. If there is more, cut is how much was read. */
export async function peek(source, options) {
  const parts = [];
  let size = 0;
  for await (const chunk of chunks(source, options)) {
    parts.push(chunk);
    if ((size += chunk.length) > peekLimit) break;
  }
  const bytes = new Uint8Array(await new Blob(parts).slice(0, peekLimit).arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2)] ?? "utf-8"; // by the byte order mark
  const text = new TextDecoder(encoding).decode(bytes, { stream: size > peekLimit });
  return { text: text.includes("\0") ? null : text, cut: size > peekLimit && peekLimit };
}

/** Reads all of an answer. The browser may keep a large one on disk. */
export const blob = async (path) => (await request(path)).blob().catch(cutOff);
