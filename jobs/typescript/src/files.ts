import { mkdir, stat } from "node:fs/promises";
import { dirname, posix } from "node:path";
import { buffer } from "node:stream/consumers";
import type { Abortable } from "./abort.js";
import { route } from "./address.js";
import { RekindleError } from "./errors.js";
import type * as schemas from "./schemas.js";
import type { Answer, Server } from "./server.js";
import type { LocalPath } from "./specs.js";
import { save, unpack } from "./unpack.js";
import { pathOf } from "./upload.js";

/** What a task and a sandbox share: files, which are named by their absolute paths, and traffic. */
export abstract class Machine {
  protected readonly route: string;

  constructor(
    protected readonly server: Server,
    collection: string,
    readonly id: string,
  ) {
    this.route = route(collection, id);
  }

  /** Lists the hosts that it has contacted, busiest first. While it runs, this lags by seconds. */
  async traffic({ signal }: Abortable = {}): Promise<schemas.HostTraffic[]> {
    return (await this.server.call<schemas.Traffic>("GET", `${this.route}/traffic`, { signal })).hosts ?? [];
  }

  /** Returns a file's content. For a large one, use `download`. */
  async readBytes(path: string, { signal }: Abortable = {}): Promise<Buffer> {
    return this.server.persist({ signal }, async () => {
      const answer = await this.server.open("GET", this.fileRoute(path), { signal });
      if (!isListing(answer)) return buffer(answer);
      answer.close();
      throw new RekindleError(`${path} is a folder; use listFiles or download`);
    });
  }

  /** Returns a file's text, and rejects if that is not in the encoding, by default UTF-8. */
  async readText(path: string, { encoding, signal }: Abortable & { encoding?: string } = {}): Promise<string> {
    return new TextDecoder(encoding, { fatal: true, ignoreBOM: true }).decode(await this.readBytes(path, { signal }));
  }

  /** Lists a folder. */
  async listFiles(path: string, { signal }: Abortable = {}): Promise<schemas.Entry[]> {
    const query = { format: "list" };
    return (await this.server.call<schemas.Listing>("GET", this.fileRoute(path), { query, signal })).entries ?? [];
  }

  /**
   * Copies a file to a local file, or a folder's content into a local folder.
   * Nothing is written outside the destination, whatever names and links the folder holds.
   */
  async download(path: string, destination: LocalPath, { signal }: Abortable = {}): Promise<void> {
    const [file, local] = [this.fileRoute(path), pathOf(destination)];
    await this.server.persist({ signal }, async () => {
      let answer = await this.server.open("GET", file, { signal });
      try {
        if (!isListing(answer)) return await saveFile(answer, local);
        answer.close();
        answer = await this.server.open("GET", file, { query: { format: "tar" }, signal });
        await mkdir(local, { recursive: true });
        await unpack(answer, posix.basename(clean(path)), local);
      } finally {
        answer.close();
      }
    });
  }

  /** As JSON it is its id, as where a spec names a task. */
  toJSON(): string {
    return this.id;
  }

  protected fileRoute(path: string): string {
    return `${this.route}/files${clean(path).split("/").map(encodeURIComponent).join("/")}`;
  }
}

/** Resolves dots here, where they cannot climb into another route. */
function clean(path: string): string {
  if (path.startsWith("/")) return posix.resolve(path);
  throw new TypeError(`${JSON.stringify(path)} is not an absolute path, such as /workspace/${path}`);
}

const isListing = (answer: Answer) => answer.headers["content-type"]?.startsWith("application/json");

async function saveFile(answer: Answer, destination: string): Promise<void> {
  if ((await stat(destination).catch(() => undefined))?.isDirectory()) {
    throw new RekindleError(`${destination} is a folder; name the file to write`);
  }
  await mkdir(dirname(destination), { recursive: true });
  await save(destination, answer, Number.parseInt(String(answer.headers["rekindle-file-mode"] ?? "644"), 8));
}
