// Calls the HTTP API. Paths are relative, so a proxy may serve all of it under a prefix.

const tokenKey = "rekindle-token";

/** The token lasts as long as its tab, and travels only in the Authorization header. */
export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (value) => sessionStorage.setItem(tokenKey, value),
  clear: () => sessionStorage.removeItem(tokenKey),
};

/** A refusal by the server, in its words. The status is 0 if no answer came. */
export class Problem extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  get passing() {
    return this.status === 0 || this.status >= 500;
  }
}

let skew = 0;

/** The server's time, in milliseconds. */
export const now = () => Date.now() + skew;

function setClock(response) {
  const ahead = Date.parse(response.headers.get("Date")) + 500 - Date.now();
  if (!(Math.abs(ahead - skew) < 2000)) skew = ahead || 0; // the header counts whole seconds
}

export async function request(path, { headers, ...options } = {}) {
  const authorization = token.get() && { Authorization: `Bearer ${token.get()}` };
  const response = await fetch(path, { ...options, headers: { ...headers, ...authorization } }).catch((error) => {
    throw options.signal?.aborted ? error : new Problem(0, "the server does not answer");
  });
  setClock(response);
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  const problem = await response.json().catch(() => ({}));
  throw new Problem(response.status, problem.detail ?? `the server answered ${response.status}`);
}

export const parse = (text) => JSON.parse(text, exactly);

export async function json(path, options) {
  return parse(await (await request(path, options)).text());
}

/** Sends a body, if there is one, as JSON, and returns the answer's. */
export const send = (method, path, body) => json(path, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** Keeps a number that JavaScript would round, so that JSON.stringify writes it as it came. */
function exactly(_key, value, context) {
  return typeof value === "number" && context?.source && String(value) !== context.source ? JSON.rawJSON(context.source) : value;
}

/** Reads a number that exactly may have kept. */
export const number = (value) => Number(value?.rawJSON ?? value);

async function* chunks(body) {
  const reader = body.getReader();
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    reader.cancel().catch(() => {}); // read has thrown the same error
  }
}

/** Yields an answer's whole lines as they arrive. */
export async function* lines(path, options) {
  const { body } = await request(path, options);
  let partial = "";
  for await (const text of body ? chunks(body.pipeThrough(new TextDecoderStream())) : []) {
    const whole = (partial + text).split("\n");
    partial = whole.pop();
    yield* whole;
  }
}

/** Reads the start of an answer. Its text is null if it is not UTF-8 text. */
export async function peek(path, limit, options) {
  const parts = [];
  let size = 0;
  for await (const chunk of chunks((await request(path, options)).body)) {
    parts.push(chunk);
    if ((size += chunk.length) > limit) break;
  }
  const cut = size > limit;
  const bytes = await new Blob(parts).slice(0, limit).arrayBuffer();
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes, { stream: cut });
    return { text: text.includes("\0") ? null : text, cut };
  } catch {
    return { text: null, cut };
  }
}

/** Saves an answer as a file. A link cannot carry a token, so with one the file passes through the page. */
export async function download(path, name) {
  const link = Object.assign(document.createElement("a"), { href: path, download: name });
  if (token.get()) {
    const content = await (await request(path)).blob();
    link.href = URL.createObjectURL(content.slice(0, content.size, "application/octet-stream"));
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }
  link.click();
}
