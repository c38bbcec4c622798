// Where the server is, and where things are on it.

import { InvalidError, NotFoundError } from "./errors.js";

export const defaultURL = "http://127.0.0.1:8420";

const nameRule = "1 to 64 letters, digits, - and _";
const matches = (pattern: RegExp, text: unknown) => typeof text === "string" && pattern.test(text);
const isName = (text: unknown) => matches(/^[\w-]{1,64}$/, text);

export function parseURL(text: string): URL {
  const full = text.includes("://") ? text : `http://${text}`;
  const url = URL.canParse(full) ? new URL(full) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol) || url.search) {
    throw new TypeError(`server address ${JSON.stringify(text)} is not an HTTP URL such as ${defaultURL}`);
  }
  return url;
}

export const isLoopback = (url: URL) => /^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname);

/** The path of a collection's member. An id with a slash or dots would reach another route. */
export function route(collection: string, id: string): string {
  if (!isName(id)) throw new NotFoundError(`${JSON.stringify(id)} is not an id: ids are ${nameRule}`, 404, "id");
  return `${collection}/${id}`;
}

/** The path of something that the caller names, for which a bad name is invalid and not absent. */
export function namedRoute(collection: string, name: string, what: string): string {
  if (isName(name)) return `${collection}/${name}`;
  throw new InvalidError(`${JSON.stringify(name)} cannot name ${what}: names are ${nameRule}`, 422, "name");
}

export const imageRoute = (name: string) => namedRoute("/v1/images", name, "an image");

export const scheduleRoute = (name: string) => namedRoute("/v1/schedules", name, "a schedule");

/** A bad name is not quoted, since it may be a value in the wrong place. */
export function secretRoute(name: string): string {
  if (matches(/^[A-Za-z_]\w{0,127}$/, name)) return `/v1/secrets/${name}`;
  const rule = "up to 128 letters, digits and _, with no digit first";
  throw new InvalidError(`name: a secret is named as its variable is: ${rule}`, 422, "name");
}
