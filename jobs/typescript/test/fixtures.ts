// loadtest/clients starts `rekindle dev`, and describes it and the images in the environment.

import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import {
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";

export const setting = (name: string) =>
  process.env[name] ?? assert.fail(`$${name} is not set: run \`make test-typescript\``);

export const busybox = `oci:${setting("TEST_BUSYBOX_LAYOUT")}`;
export const small = { memory: "64MiB" };

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export const textOf = (pieces: { data: Buffer }[]) => Buffer.concat(pieces.map((piece) => piece.data)).toString();

export function scratch(t: TestContext): string {
  const folder = mkdtempSync(join(tmpdir(), "rekindle-"));
  t.after(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** A local folder with one of everything that can be uploaded. */
export function project(t: TestContext): string {
  const root = scratch(t);
  const deep = join(root, "deep", "long-".repeat(30));
  mkdirSync(deep, { recursive: true });
  mkdirSync(join(root, "empty"));
  writeFileSync(join(deep, "naïve #1?\n%41.txt"), "héllo\n");
  writeFileSync(join(root, "noise"), randomBytes(600_000));
  writeFileSync(join(root, "nothing"), "");
  writeFileSync(join(root, "run.sh"), "#!/bin/sh\necho ran\n", { mode: 0o755 });
  symlinkSync("/nowhere/at/all", join(root, "link"));
  return root;
}

/** What must survive a copy of a folder. */
export function contents(path: string): unknown {
  const info = lstatSync(path);
  if (info.isSymbolicLink()) return readlinkSync(path);
  if (info.isFile()) return [readFileSync(path), info.mode & 0o100];
  return Object.fromEntries(readdirSync(path).map((name) => [name, contents(join(path, name))]));
}

/** Serves what no real server would, and returns the URL. */
export async function fakeServer(t: TestContext, listener: RequestListener): Promise<string> {
  const server = createServer(listener).listen(0, "127.0.0.1");
  t.after(() => server.close().closeAllConnections());
  await once(server, "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** A `rekindle server` on dev's stores, which a test can kill or freeze while the VMs run on. */
export class SecondServer {
  url = "http://127.0.0.1:0";
  #process!: ChildProcess;

  private constructor(private readonly flags: string[]) {}

  static async start(t: TestContext, ...flags: string[]): Promise<SecondServer> {
    const server = new SecondServer(flags);
    t.after(() => server.kill());
    await server.#start();
    return server;
  }

  async restart(): Promise<void> {
    await this.kill();
    await this.#start();
  }

  freeze(): void {
    this.#process.kill("SIGSTOP");
  }

  async kill(): Promise<void> {
    if (this.#process.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async #start(): Promise<void> {
    const stores = ["--nats-url", setting("TEST_NATS_URL"), "--redis-url", setting("TEST_REDIS_URL")];
    const server = spawn(setting("TEST_PROGRAM"), [
      "server",
      "--listen",
      new URL(this.url).host,
      ...stores,
      ...this.flags,
    ]);
    this.#process = server;
    this.url = await new Promise((resolve, reject) => {
      let log = "";
      const read = (chunk: Buffer) => {
        log += chunk;
        const url = /^HTTP {2}(\S+)\n/m.exec(log)?.[1];
        if (url) resolve(url);
      };
      server.stdout.on("data", read);
      server.stderr.on("data", read);
      server.once("close", () => reject(new Error(log)));
    });
  }
}
