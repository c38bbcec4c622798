// Reads images that are on this machine: OCI layouts, docker archives, and Docker's own.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, realpathSync, statSync } from "node:fs";
import { join, posix, resolve, sep } from "node:path";
import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { createGunzip } from "node:zlib";
import { RekindleError } from "./errors.js";
import { archiveMembers, fileChunks, folderMembers, type Member, noTime, pack } from "./pack.js";
import type { Runner } from "./schemas.js";
import type { Chunks } from "./server.js";

/** The files that list the images of an OCI layout, and of what `docker save` writes. */
const listings = ["index.json", "manifest.json"];

interface Listed {
  annotations?: Record<string, string>;
  RepoTags?: string[];
}

/** Parses PATH[:TAG]. Both may hold colons, so the longest path that exists wins. */
export function splitTag(reference: string): { path: string; tag: string } {
  for (let end = reference.length; end > 0; end = reference.lastIndexOf(":", end - 1)) {
    const path = resolve(reference.slice(0, end));
    if (existsSync(path)) return { path, tag: reference.slice(end + 1) };
  }
  return { path: resolve(reference), tag: "" };
}

/** Whether a runner may read a path, before and after following links. */
export function readableBy(runner: Runner, path: string): boolean {
  const real = (name: string) => (existsSync(name) ? realpathSync(name) : name);
  const within = (name: string, folder: string) => join(name, sep).startsWith(join(folder, sep));
  return (runner.local_images ?? []).some((folder) => within(path, folder) && within(real(path), real(folder)));
}

/** Reads a layout or an archive. A blob has no tag, so only the images that bear the tag stay listed. */
export function imageBlob(path: string, tag: string): Chunks {
  if (!statSync(path).isDirectory()) {
    return tag ? pack(narrow(archiveMembers(decompressed(path)), tag)) : fileChunks(path);
  }
  // A mistyped path must not upload a whole home folder.
  if (!listings.some((name) => existsSync(join(path, name)))) {
    throw new RekindleError(`${path} is not an OCI layout: it has no index.json`);
  }
  return pack(narrow(folderMembers(path), tag));
}

async function* decompressed(path: string): AsyncGenerator<Buffer> {
  for await (const first of fileChunks(path)) {
    const isGzip = first[0] === 0x1f && first[1] === 0x8b;
    // The pipeline's last stream throws its errors.
    return yield* isGzip ? pipeline(fileChunks(path), createGunzip(), () => {}) : fileChunks(path);
  }
}

/** Reads an image of the local Docker engine. */
export const dockerBlob = (name: string): Chunks => pack(narrow(archiveMembers(dockerSave(name)), ""));

async function* dockerSave(image: string): AsyncGenerator<Buffer> {
  // With no tag, docker would save every tag of the repository.
  const name = /[:@][^/]*$|^[0-9a-f]{12,64}$/.test(image) ? image : `${image}:latest`;
  const docker = spawn("docker", ["save", "--", name], { stdio: ["ignore", "pipe", "pipe"] });
  const failure = Promise.all([once(docker, "close"), text(docker.stderr)]).then(
    ([[code], complaint]) => code !== 0 && `docker save ${name}: ${complaint.trim()}`,
    () => "docker is not on PATH; install it, or use docker-archive:PATH",
  );
  try {
    yield* docker.stdout;
    const why = await failure;
    if (why) throw new RekindleError(why);
  } finally {
    docker.kill();
  }
}

/** Also drops the members' times, so that the same image is the same blob. */
async function* narrow(members: AsyncIterable<Member>, tag: string): AsyncGenerator<Member> {
  for await (const member of members) {
    if (!tag || member.type !== "file" || !listings.includes(posix.normalize(member.name))) {
      yield { ...member, mtime: noTime };
      continue;
    }
    const listing: Listed[] | { manifests: Listed[] } = JSON.parse(await text(member.content as AsyncIterable<Buffer>));
    const kept = (Array.isArray(listing) ? listing : listing.manifests).filter((image) => bears(image, tag));
    if (kept.length === 0) throw new RekindleError(`the image's ${member.name} lists nothing tagged "${tag}"`);
    const narrowed = Buffer.from(JSON.stringify(Array.isArray(listing) ? kept : { ...listing, manifests: kept }));
    yield { ...member, mtime: noTime, size: narrowed.length, content: [narrowed] };
  }
}

/** Takes "1.0" and "app:1.0" for an image stored as "docker.io/library/app:1.0". */
function bears({ annotations: notes, RepoTags }: Listed, tag: string): boolean {
  const names = [
    notes?.["org.opencontainers.image.ref.name"],
    notes?.["io.containerd.image.name"],
    ...(RepoTags ?? []),
  ];
  return names.some((name) => name && [`:${tag}`, `/${tag}`, `/${tag}:latest`].some((end) => `/${name}`.endsWith(end)));
}
