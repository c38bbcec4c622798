import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { Client, type ProcessOutput } from "rekindle";
import { busybox, collect, contents, project, SecondServer, scratch, small, textOf } from "./fixtures.js";

const client = new Client();
const box = await client.createSandbox(busybox, { ...small, tags: { suite: "typescript" } });
after(() => box.remove());

test("commands and settings", async () => {
  const result = await box.exec('cat; echo "$A" >&2; exit 3', { stdin: "é", env: { A: "b" } });
  assert.deepEqual([result.exit_code, result.stdout, result.stderr], [3, "é", "b\n"]);
  assert.deepEqual((await box.tag({ suite: null, plan: "ts" })).tags, { plan: "ts" });
  assert.equal((await collect(client.sandboxes({ tags: { plan: "ts" } })))[0]?.id, box.id);
  await box.change({ public_ports: [8000] });
  assert.equal((await box.url(8000)).public, true);
  await assert.rejects(client.createSandbox(busybox, { memory: "900GiB" }), {
    name: "UnavailableError",
    message: /Ask for at most/,
  });
});

test("files and folders go both ways", async (t) => {
  const [folder, copy] = [project(t), scratch(t)];
  await box.writeFile("/workspace/a b/%41?.json", "\ufeff{}", { mode: 0o700 });
  assert.equal(await box.readText("/../workspace/a b//%41?.json"), "\ufeff{}");
  assert.deepEqual(
    (await box.listFiles("/workspace/a b")).map(({ name }) => name),
    ["%41?.json"],
  );
  await assert.rejects(box.readBytes("/workspace"), /is a folder/);
  await box.download("/workspace/a b/%41?.json", join(copy, "new", "one"));
  assert.equal(statSync(join(copy, "new", "one")).mode & 0o777, 0o700);
  await assert.rejects(box.removeFile("/workspace/a b"), { name: "ConflictError" });
  await box.removeFile("/workspace/a b", { recursive: true });

  await box.upload(folder, "/workspace/src");
  await box.upload(join(folder, "noise"), "/workspace/noise");
  assert.deepEqual(await box.readBytes("/workspace/noise"), readFileSync(join(folder, "noise")));
  await box.download("/workspace/src", join(copy, "src"));
  assert.deepEqual(contents(join(copy, "src")), contents(folder));

  execFileSync("mkfifo", [join(folder, "pipe")]);
  await assert.rejects(box.upload(folder, "/workspace/src"), /pipe is a socket, pipe or device/);
});

test("a process streams both ways", async () => {
  const [first, second] = [randomBytes(2 << 20), randomBytes(100_000)];
  const process = await box.start("cat", { open_stdin: true });
  const cat = await process.attach();
  const [output] = await Promise.all([collect(cat), cat.write(first), cat.write(second), cat.closeStdin()]);
  assert.ok(Buffer.concat(output.map((piece) => piece.data)).equals(Buffer.concat([first, second])));
  assert.deepEqual(cat.exit, await process.wait());
  await assert.rejects(cat.write("late"), /has ended/);
  await process.remove();
  await assert.rejects(process.attach(), { name: "NotFoundError" });

  await using shell = await (await box.start("read go; stty size", { terminal: { rows: 24, cols: 80 } })).attach();
  await shell.resize(50, 132);
  await shell.write("\n");
  assert.match(textOf(await collect(shell)), /50 132/);
});

test("processes are listed and signalled, daemons too", async () => {
  const process = await box.start(["sleep", "600"]);
  await process.signal();
  assert.equal((await process.wait()).exit_code, 143);
  await box.exec("sleep 601 >/dev/null 2>&1 & until grep -q ^sleep /proc/$!/cmdline; do :; done");
  const daemons = async () => (await box.processes()).filter(({ detached }) => detached);
  const [daemon] = await daemons();
  assert.ok(daemon && Math.abs(Date.now() - Date.parse(daemon.started_at)) < 600_000);
  await box.process(daemon.id).remove();
  assert.deepEqual(await daemons(), []);
});

test("an attachment loses nothing when its server is killed", async (t) => {
  const server = await SecondServer.start(t);
  const { id } = await box.start("seq 1 3000; until [ -e /tmp/go ]; do sleep 0.1; done; seq 3001 6000");
  const pieces: ProcessOutput[] = [];
  for await (const piece of await new Client(server.url).sandbox(box.id).process(id).attach()) {
    if (pieces.push(piece) > 1) continue;
    await server.kill();
    await box.writeFile("/tmp/go", "");
    await server.restart();
  }
  assert.equal(textOf(pieces), Array.from({ length: 6000 }, (_, n) => `${n + 1}\n`).join(""));
});

test("an abort ends a call that is under way", async () => {
  const controller = new AbortController();
  const { signal } = controller;
  const [task, process] = [await client.submit("unused", { queue: "unserved" }), await box.start("sleep 600")];
  const calls = [
    task.wait({ signal }),
    collect(task.events({ signal })),
    collect(task.output({ signal })),
    box.exec("sleep 600", { signal }),
    process.wait({ signal }),
    collect(await process.attach({ signal })),
  ];
  await box.exec("true");
  controller.abort(new Error("enough"));
  for (const outcome of await Promise.allSettled(calls))
    assert.deepEqual(outcome, { status: "rejected", reason: signal.reason });
  await process.remove();
});

test("sleep, fork and commit", async () => {
  await box.writeFile("/workspace/kept", "yes");
  const asleep = await box.sleep();
  assert.deepEqual([asleep.state, asleep.advice?.action], ["sleeping", "wake"]);
  {
    await using copy = await box.fork({ id: "ts-copy" });
    assert.equal(await copy.readText("/workspace/kept"), "yes");
  }
  await assert.rejects(client.sandbox("ts-copy").status(), { name: "NotFoundError" });
  assert.equal((await box.commit("ts-committed")).sandbox, box.id);
  await client.removeImage("ts-committed");
  assert.equal((await box.wake()).state, "running");
});
