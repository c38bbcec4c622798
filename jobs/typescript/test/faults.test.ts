// What a real server cannot be made to do on cue.

import assert from "node:assert/strict";
import { mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer, json } from "node:stream/consumers";
import { type TestContext, test } from "node:test";
import { Client } from "rekindle";
import * as guest from "rekindle/task";
import tar from "tar-stream";
import { collect, fakeServer, scratch } from "./fixtures.js";

type Member = Partial<tar.Header> & { name: string };

async function archiveOf(members: Member[]): Promise<Buffer> {
  const archive = tar.pack();
  for (const member of members) archive.entry(member, member.type ? "" : "text");
  archive.finalize();
  return buffer(archive as AsyncIterable<Buffer>);
}

async function download(t: TestContext, destination: string, members: Member[]): Promise<void> {
  const archive = await archiveOf(members);
  const url = await fakeServer(t, (request, response) => {
    if (request.url?.endsWith("format=tar")) response.end(archive);
    else response.setHeader("Content-Type", "application/json").end("{}");
  });
  await new Client(url).sandbox("box").download("/top", destination);
}

test("a download never leaves its destination", async (t) => {
  const outside = scratch(t);
  writeFileSync(join(outside, "secret"), "private");
  const out: Member = { name: "top/out", type: "symlink", linkname: outside };
  for (const members of [
    [{ name: "top/../escaped" }],
    [{ name: join(outside, "escaped") }],
    [out, { name: "top/out/escaped" }],
    [out, { name: "top/copy", type: "link", linkname: "top/out/secret" }],
    [{ name: "top/copy", type: "link", linkname: "../secret" }],
    [{ name: "top/.", type: "symlink", linkname: outside }],
  ] satisfies Member[][]) {
    await assert.rejects(download(t, join(scratch(t), "copy"), members), /^RekindleError: refuse/);
  }

  const copy = scratch(t); // as an earlier download may have left it
  symlinkSync(outside, join(copy, "folder"));
  symlinkSync(join(outside, "secret"), join(copy, "file"));
  await download(t, copy, [
    { name: "top/folder/", type: "directory" },
    { name: "top/folder/new" },
    { name: "top/file", mode: 0o4755 },
    { name: "top/pipe", type: "fifo" },
  ]);
  assert.deepEqual([readdirSync(copy), statSync(join(copy, "file")).mode & 0o7000], [["file", "folder"], 0]);
  assert.deepEqual([readdirSync(outside), readFileSync(join(outside, "secret"), "utf8")], [["secret"], "private"]);
});

test("a download that is cut off leaves nothing", async (t) => {
  const url = await fakeServer(t, (_, response) => response.write("part", () => response.destroy()));
  const folder = scratch(t);
  await assert.rejects(new Client({ url, patienceMs: 0 }).task("a").download("/f", join(folder, "f")), {
    name: "UnreachableError",
  });
  assert.deepEqual(readdirSync(folder), []);
});

test("only what is safe is repeated after a lost answer", async (t) => {
  const seen: unknown[] = [];
  const url = await fakeServer(t, async (request, response) => {
    const body = await json(request);
    if (seen.push([request.url, request.headers["idempotency-key"], body]) % 2 === 1) response.destroy();
    else response.end(JSON.stringify(body));
  });
  const client = new Client(`${url}/prefix/`);
  const { id } = await client.sandbox("a").fork();
  await client.submit("alpine");
  await client.task("a").signal("go", 1);
  assert.deepEqual(seen[0], ["/prefix/v1/sandboxes/a/fork", undefined, { id }]);
  assert.deepEqual([seen[0], seen[2], seen[4]], [seen[1], seen[3], seen[5]]);
  await assert.rejects(client.sandbox("a").exec("true"), { name: "UnreachableError", sent: true });
  assert.equal(seen.length, 7);
});

test("output that is gone is an error after the rest", async (t) => {
  const url = await fakeServer(t, (_, response) => response.end('\n{"data": "aGk=", "cursor": 9, "lost": 1000}\n'));
  const output = new Client(url).task("a").output();
  assert.equal(String((await output.next()).value?.data), "hi");
  await assert.rejects(output.next(), { name: "OutputLostError", lost: 1000 });
});

test("a tag picks one image, and Docker is asked for one", async (t) => {
  const [layout, programs] = [join(scratch(t), "a:b"), scratch(t)];
  mkdirSync(layout);
  writeFileSync(join(layout, "manifest.json"), '[{"RepoTags": ["app:1"]}, {"RepoTags": ["app:2"]}]');
  let uploaded = "";
  const url = await fakeServer(t, async (request, response) => {
    uploaded = String(await buffer(request).catch(String));
    response.end('{"digest": "another"}');
  });
  const client = new Client(url);
  await assert.rejects(client.setImage("a", `oci:${layout}:2`), /stored something else/);
  assert.ok(uploaded.includes('[{"RepoTags":["app:2"]}]'));

  const path = process.env.PATH;
  t.after(() => Object.assign(process.env, { PATH: path }));
  process.env.PATH = programs;
  await assert.rejects(client.setImage("a", "docker-daemon:app"), /not on PATH/);
  writeFileSync(join(programs, "docker"), '#!/bin/sh\necho "no $*" >&2; exit 1', { mode: 0o755 });
  await assert.rejects(client.setImage("a", "docker-daemon:host:5000/app"), /no save -- host:5000\/app:latest/);
});

test("every call takes a signal", async (t) => {
  const client = new Client(await fakeServer(t, (request) => assert.fail(`${request.url} was sent`)));
  const [task, box, options] = [client.task("a"), client.sandbox("a"), { signal: AbortSignal.abort(new Error("no")) }];
  const given: Record<string, unknown[]> = {
    setSchedule: ["a", "* * * * *", "alpine"],
    url: [80],
    tag: [{}],
    download: ["/a", scratch(t)],
    upload: [scratch(t), "/a"],
    writeFile: ["/a", ""],
    fork: [],
  };
  for (const name of ["setImage", "setSecret"]) given[name] = ["a", "b"];
  for (const name of ["readBytes", "readText", "listFiles", "removeFile"]) given[name] = ["/a"];
  const offline = ["constructor", "close", "task", "sandbox", "process", "toJSON", "fileRoute"];
  for (const [target, prototype] of [client, task, box, box.process("a")].flatMap(prototypes)) {
    for (const name of Object.getOwnPropertyNames(prototype).filter((name) => !offline.includes(name))) {
      const optional = name === "signal" ? [undefined] : [];
      const call = (prototype[name] as (...args: unknown[]) => AsyncIterable<unknown>).bind(target);
      const result = call(
        ...(given[name] ?? [...Array(call.length - Number(name === "change")).fill("a"), ...optional]),
        options,
      );
      await assert.rejects(Symbol.asyncIterator in result ? collect(result) : result, { message: "no" }, name);
    }
  }
});

function prototypes(target: object): [object, Record<string, unknown>][] {
  const own = Object.getPrototypeOf(target);
  return [own, Object.getPrototypeOf(own)]
    .filter((found) => found !== Object.prototype)
    .map((found) => [target, found]);
}

test("the guest's side says where it works", async () => {
  assert.equal(guest.state(7), 7);
  await assert.rejects(guest.result(1), /only inside a task's VM/);
  await assert.rejects(guest.checkpoint({ seen: new Set() }), /seen: .* cannot be sent as JSON/);
  await assert.rejects(guest.sleep(5000 as never), /needs a unit/);
});
