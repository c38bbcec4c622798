import { createHash } from "node:crypto";
import { existsSync, type Stats } from "node:fs";
import { stat } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import type { Abortable } from "./abort.js";
import { RekindleError } from "./errors.js";
import { dockerBlob, imageBlob, readableBy, splitTag } from "./images.js";
import type { Repeat } from "./outage.js";
import { byteChunks, fileChunks, folderBlob } from "./pack.js";
import type * as schemas from "./schemas.js";
import type { Chunks, Server } from "./server.js";
import { type FileSource, type Files, idOf, type LocalPath } from "./specs.js";

/** Where uploads go. */
interface Target extends Abortable {
  /** Blobs are private to one. */
  owner?: string | undefined;
  queue?: string | undefined;
  /** Upload even an image that the runners could read. */
  always?: boolean;
}

export const pathOf = (path: LocalPath) => (path instanceof URL ? fileURLToPath(path) : path);

/** A pipe cannot be read twice. */
export const rereading = (info: Stats): Repeat => (info.isFile() ? "always" : "unsent");

/** Replaces what only this machine can read with blobs, for one task, sandbox or named image. */
export class Uploader {
  constructor(
    private readonly server: Server,
    private readonly target: Target,
  ) {}

  /** Returns a copy of a spec that refers to nothing the runners cannot read. */
  async resolve({ files, image, ...rest }: Files & { image?: string | undefined }): Promise<object> {
    const resolved: [string, unknown][] = [];
    for (const [name, file] of Object.entries(files ?? {})) resolved.push([name, await this.#file(file)]);
    return {
      ...rest,
      image: typeof image === "string" ? await this.#image(image) : image,
      files: resolved.length > 0 ? Object.fromEntries(resolved) : files,
    };
  }

  async #file(file: FileSource): Promise<unknown> {
    if (file === undefined) throw new TypeError("files: a file is undefined");
    if (typeof file !== "object" || file === null) return file;
    if (file instanceof Uint8Array) return { blob: await this.#put(() => byteChunks(file)) };
    if ("task" in file) return { ...file, task: idOf(file.task) };
    if (!(file instanceof URL || "from" in file)) return file;
    const path = pathOf(file instanceof URL ? file : file.from);
    const info = await stat(path);
    if (info.isDirectory()) return { blob: await this.#put(() => folderBlob(path)) };
    return { blob: await this.#put(() => fileChunks(path), rereading(info)) };
  }

  async #image(reference: string): Promise<string> {
    const [, scheme, rest] = /^(oci|docker-archive|docker-daemon):(.+)$/s.exec(reference) ?? [];
    if (!rest) return reference;
    if (scheme === "docker-daemon") return `blob:${await this.#put(() => dockerBlob(rest))}`;
    const { path, tag } = splitTag(rest);
    const sharesDisk = this.server.isLoopback && !this.target.always;
    // A path that is not on this machine can only mean the runners' own.
    if ((sharesDisk || !existsSync(path)) && (await this.#runnersRead(path))) {
      return [scheme, path, tag].filter(Boolean).join(":");
    }
    return `blob:${await this.#put(() => imageBlob(path, tag))}`;
  }

  async #runnersRead(path: string): Promise<boolean> {
    const { signal, queue } = this.target;
    const { runners } = await this.server.call<schemas.RunnerList>("GET", "/v1/runners", { signal });
    const serving = runners.filter((runner) => runner.queues.includes(queue || "default"));
    return serving.length > 0 && serving.every((runner) => readableBy(runner, path));
  }

  /** Streams a blob to the server, and checks that it arrived intact. */
  async #put(source: () => Chunks, repeat: Repeat = "always"): Promise<string> {
    let sent = "";
    async function* read() {
      const checksum = createHash("sha256");
      for await (const chunk of source()) {
        checksum.update(chunk);
        yield chunk;
      }
      sent = `sha256:${checksum.digest("hex")}`;
    }
    const { signal, owner } = this.target;
    const { digest } = await this.server.call<schemas.Blob>("POST", "/v1/blobs", {
      query: { owner },
      read,
      repeat,
      signal,
    });
    if (digest !== sent)
      throw new RekindleError(`the server stored something else than was sent, with digest ${digest}`);
    return digest;
  }
}
