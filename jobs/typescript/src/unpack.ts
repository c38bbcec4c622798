// Writes what a guest sent to the local disk, and never outside the destination.

import { link, lstat, mkdir, readlink, rename, rm, symlink, unlink, utimes, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { RekindleError } from "./errors.js";
import { archiveMembers, type Member } from "./pack.js";
import type { Chunks } from "./server.js";
import { randomID } from "./specs.js";

/**
 * Writes what a tar has under the folder `top` into the destination.
 *
 * A guest chose its names and links. Links are created as they are, and none is ever
 * followed. Owners, set-id bits, devices and pipes are dropped.
 */
export async function unpack(chunks: Chunks, top: string, destination: string): Promise<void> {
  const garbled = new Set<string>(); // names that were not UTF-8, of which two may have become one
  for await (const member of archiveMembers(chunks)) {
    const name = member.name.replace(/\/$/, "");
    if (garbled.has(name)) throw new RekindleError(`two names that are not UTF-8 read as ${name}; copy with the CLI`);
    if (name.includes("\ufffd")) garbled.add(name);
    if (name !== top) await unpackMember(member, (other) => locate(destination, top, other));
  }
}

async function unpackMember(member: Member, locate: (name: string) => Promise<string>): Promise<void> {
  const path = await locate(member.name);
  switch (member.type) {
    case "directory":
      if (await isLink(path)) await unlink(path); // as an earlier copy may have left
      await mkdir(path, { recursive: true, mode: (member.mode & 0o777) | 0o700 }); // it must stay open to what follows
      return;
    case "symlink":
      return replace(path, (fresh) => symlink(member.linkname, fresh));
    case "link": {
      const source = await locate(member.linkname);
      // Some systems would follow a source that is a symbolic link.
      return replace(path, async (fresh) =>
        (await isLink(source)) ? symlink(await readlink(source), fresh) : link(source, fresh),
      );
    }
    case "file":
      return save(path, member.content, member.mode, member.mtime);
  }
}

/** Returns where a member belongs, having made the folders above it. */
async function locate(root: string, top: string, name: string): Promise<string> {
  const refuse = (why: string) => new RekindleError(`refuse ${JSON.stringify(name)}: ${why}`);
  const relative = top && name.startsWith(`${top}/`) ? name.slice(top.length + 1) : name;
  const parts = relative.split("/").filter((part) => part !== "" && part !== ".");
  const escapes = (part: string) => part === ".." || (process.platform === "win32" && /[\\:]/.test(part));
  if (relative.startsWith("/") || parts.some(escapes)) throw refuse("it lies outside the destination");
  const last = parts.pop();
  if (last === undefined) throw refuse("it would replace the destination");
  let folder = root;
  for (const part of parts) {
    folder = join(folder, part);
    if (await isLink(folder)) throw refuse(`it lies behind the link ${folder}`);
    await mkdir(folder, { recursive: true });
  }
  return join(folder, last);
}

const isLink = (path: string) =>
  lstat(path).then(
    (info) => info.isSymbolicLink(),
    () => false, // whatever is done with it next says why
  );

/** Writes a file that has the permission bits of mode, less the umask. It appears only once it is whole. */
export function save(path: string, content: Chunks, mode: number, mtime?: Date): Promise<void> {
  return replace(path, async (fresh) => {
    await writeFile(fresh, content, { flag: "wx", mode: mode & 0o777 });
    if (mtime) await utimes(fresh, mtime, mtime).catch(() => {}); // a time that this system cannot store
  });
}

/** Has a new name made beside path, and renames it. So a failure leaves nothing, and a link at path is not followed. */
async function replace(path: string, create: (fresh: string) => Promise<void>): Promise<void> {
  const fresh = join(dirname(path), `.rekindle-${randomID()}`);
  try {
    await create(fresh);
    await rename(fresh, path);
  } finally {
    await rm(fresh, { force: true });
  }
}
