// Helpers for a caller's AbortSignal.

import { setMaxListeners } from "node:events";

/** Every call takes this, with its other options. */
export interface Abortable {
  /** Ends the call, which then rejects with the signal's reason. What the server has begun goes on. */
  signal?: AbortSignal | undefined;
}

/** Calls the listener on an abort, until the returned function is called. It throws after one. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal) {
    signal.throwIfAborted();
    setMaxListeners(0, signal); // one signal may serve any number of calls
    signal.addEventListener("abort", listener);
  }
  return () => signal?.removeEventListener("abort", listener);
}

/** Waits for work, or leaves it to itself on an abort. */
export async function unlessAborted<T>(signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
  let forget = () => {};
  return new Promise<T>((resolve, reject) => {
    forget = onAbort(signal, () => reject(signal?.reason));
    work().then(resolve, reject);
  }).finally(() => forget());
}

export function delay(ms: number, signal: AbortSignal | undefined): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  const elapse = () =>
    new Promise<void>((resolve) => {
      timer = setTimeout(resolve, ms);
    });
  return unlessAborted(signal, elapse).finally(() => clearTimeout(timer));
}
