// Streams local files and folders, as tars that depend on names, modes and contents alone.

import { createReadStream } from "node:fs";
import { lstat, readdir, readlink } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import tar from "tar-stream";
import { RekindleError } from "./errors.js";
import type { Chunks } from "./server.js";

/** One name in a tar. A file's content can be read until the next member is asked for. */
export interface Member {
  name: string;
  type: string;
  mode: number;
  mtime: Date;
  size: number;
  linkname: string;
  content: Chunks;
}

const chunkSize = 256 << 10;
/** It is not 1970, which zip cannot store. */
export const noTime = new Date("2000-01-01T00:00:00Z");

export async function* fileChunks(path: string): AsyncGenerator<Buffer> {
  yield* createReadStream(path, { highWaterMark: chunkSize });
}

/** Cuts bytes up, so that a slow upload is seen to move. */
export function* byteChunks(bytes: Uint8Array): Generator<Uint8Array> {
  for (let start = 0; start < bytes.length; start += chunkSize) yield bytes.subarray(start, start + chunkSize);
}

/** Yields a tar whose first header tells it from a file that happens to be a tar. */
export async function* folderBlob(folder: string): AsyncGenerator<Uint8Array> {
  yield globalHeader("21 REKINDLE.folder=1\n");
  yield* pack(folderMembers(folder));
}

/** tar-stream reads such a header, and cannot write one. */
function globalHeader(record: string): Buffer {
  const [blocks, octal] = [Buffer.alloc(1024), (n: number, width: number) => n.toString(8).padStart(width, "0")];
  const at = { size: 124, checksum: 148, type: 156, magic: 257, content: 512 };
  blocks.write("pax_global_header");
  blocks.write(octal(record.length, 11), at.size);
  blocks.write(" ".repeat(8), at.checksum);
  blocks.write("g", at.type);
  blocks.write("ustar\u000000", at.magic);
  const sum = blocks.reduce((total, byte) => total + byte);
  blocks.write(`${octal(sum, 6)}\0`, at.checksum);
  blocks.write(record, at.content);
  return blocks;
}

/** Yields what a folder holds, in name order. Links stay links. If dated, all keep their times. */
export async function* folderMembers(folder: string, dated = false, prefix = ""): AsyncGenerator<Member> {
  for (const bytes of (await readdir(folder, "buffer")).sort(Buffer.compare)) {
    const name = textOf(bytes, folder);
    const path = join(folder, name);
    const info = await lstat(path);
    const mtime = dated ? info.mtime : noTime;
    const member = { name: prefix + name, mode: info.mode & 0o777, mtime, size: 0, linkname: "", content: [] };
    if (info.isFile()) {
      yield { ...member, type: "file", size: info.size, content: exactly(path, info.size) };
    } else if (info.isDirectory()) {
      yield { ...member, type: "directory" };
      yield* folderMembers(path, dated, `${member.name}/`);
    } else if (info.isSymbolicLink()) {
      yield { ...member, type: "symlink", mode: 0o777, linkname: textOf(await readlink(path, "buffer"), folder) };
    } else {
      throw new RekindleError(`${path} is a socket, pipe or device; only files, folders and links can be uploaded`);
    }
  }
}

function textOf(name: Buffer, folder: string): string {
  if (Buffer.from(name.toString()).equals(name)) return name.toString();
  throw new RekindleError(`${folder} holds the name "${name}", which is not UTF-8; upload it with the CLI`);
}

async function* exactly(path: string, size: number): AsyncGenerator<Buffer> {
  for await (const chunk of fileChunks(path)) {
    size -= chunk.length;
    if (size < 0) break;
    yield chunk;
  }
  if (size !== 0) throw new RekindleError(`${path} changed in size while it was read`);
}

/** Yields what a tar holds. A failure to read the chunks is thrown as it is. */
export async function* archiveMembers(chunks: Chunks): AsyncGenerator<Member> {
  const [source, archive] = [Readable.from(chunks), tar.extract()];
  let failure: unknown;
  source.pipe(archive);
  source.on("error", (error) => {
    failure = error;
    archive.destroy(error);
  });
  const explain = (cause: unknown) => failure ?? new RekindleError(`read the archive: ${cause}`, { cause });
  async function* content(entry: AsyncIterable<unknown>) {
    try {
      yield* entry as AsyncIterable<Uint8Array>;
    } catch (error) {
      throw explain(error);
    }
  }
  try {
    for await (const entry of archive) {
      const { name, type, mode = 0o644, mtime = noTime, size = 0, linkname } = entry.header;
      yield { name, type: type ?? "", mode, mtime, size, linkname: linkname ?? "", content: content(entry) };
      entry.resume();
    }
  } catch (error) {
    throw explain(error);
  } finally {
    source.destroy();
  }
}

export async function* pack(members: AsyncIterable<Member>): AsyncGenerator<Uint8Array> {
  const archive = tar.pack();
  let failure: unknown;
  const fill = async () => {
    for await (const { content, ...member } of members) {
      const header = member as tar.Header;
      if (member.type === "file") await pipeline(content, archive.entry(header));
      else await new Promise((resolve) => archive.entry(header, resolve)); // the archive fails with it
    }
    archive.finalize();
  };
  const filled = fill().catch((error) => {
    failure = error;
    archive.destroy(error);
  });
  try {
    yield* archive as AsyncIterable<Uint8Array>;
  } catch (error) {
    await filled;
    throw failure ?? error;
  }
}
