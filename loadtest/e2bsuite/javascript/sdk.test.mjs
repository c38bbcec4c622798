// Each part of the JavaScript SDKs, once. They differ from Python's in their transport.
import assert from "node:assert/strict";
import { after, test } from "node:test";

import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { Sandbox } from "e2b";

const sandbox = await Sandbox.create({ metadata: { chat: "a b&c" }, timeoutMs: 600_000 });
after(() => sandbox.kill());

async function until(holds) {
  while (!(await holds())) await new Promise((resolve) => setTimeout(resolve, 100));
}
const patient = { timeout: 240_000 };

test("commands", async () => {
  assert.equal((await sandbox.commands.run("echo $A; whoami", { envs: { A: "é" } })).stdout, "é\nuser\n");
  await assert.rejects(sandbox.commands.run("exit 3"), { exitCode: 3 });
  await assert.rejects(sandbox.commands.run("sleep 60", { timeoutMs: 1000 }), { name: "TimeoutError" });
  const cat = await sandbox.commands.run("cat", { background: true, stdin: true });
  assert.ok((await sandbox.commands.list()).some((process) => process.pid === cat.pid));
  await sandbox.commands.sendStdin(cat.pid, "sent");
  await sandbox.commands.closeStdin(cat.pid);
  assert.equal((await cat.wait()).stdout, "sent");
});

test("a terminal", async () => {
  let shown = "";
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData: (data) => (shown += Buffer.from(data)) });
  await sandbox.pty.resize(terminal.pid, { cols: 123, rows: 24 });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("tput cols; exit\n"));
  await terminal.wait();
  assert.match(shown, /123/);
});

test("files, watching and signed URLs", patient, async () => {
  const events = [];
  await sandbox.files.makeDir("watched");
  const watch = await sandbox.files.watchDir("watched", (event) => events.push(event.name));
  await sandbox.files.write([{ path: "watched/a", data: "one" }, { path: "watched/b", data: "two" }]);
  await until(() => events.includes("b"));
  await watch.stop();
  await sandbox.files.rename("watched/b", "moved");
  assert.equal(await sandbox.files.read("moved"), "two");
  assert.equal(await sandbox.files.exists("watched/b"), false);
  assert.equal((await sandbox.files.getInfo("moved")).size, 3);
  assert.equal(await (await fetch(await sandbox.downloadUrl("watched/a"))).text(), "one");
});

test("listing, timeouts, network rules and metrics", patient, async () => {
  await sandbox.setTimeout(900_000);
  await sandbox.updateNetwork({ denyOut: ["0.0.0.0/0"] });
  const info = await sandbox.getInfo();
  assert.ok(info.endAt - Date.now() > 800_000);
  assert.equal(info.allowInternetAccess, false);
  const listed = await Sandbox.list({ query: { metadata: { chat: "a b&c" } } }).nextItems();
  assert.deepEqual(listed.map((found) => found.sandboxId), [sandbox.sandboxId]);
  await until(async () => (await sandbox.getMetrics()).length > 0);
});

test("pause, fork and snapshots", async () => {
  const sleeper = await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 0 });
  await sleeper.disconnect();
  await sandbox.pause();
  assert.equal(await sandbox.isRunning(), false);
  await Sandbox.connect(sandbox.sandboxId);
  const { snapshotId } = await sandbox.createSnapshot();
  for (const copy of [...(await sandbox.fork()), await Sandbox.create(snapshotId)]) {
    assert.equal(await copy.commands.kill(sleeper.pid), true);
    await copy.kill();
  }
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
});

test("the code interpreter", async (t) => {
  const interpreter = await Interpreter.create();
  t.after(() => interpreter.kill());
  await interpreter.runCode("ys = [1, 4, 9]");
  const { results } = await interpreter.runCode("import matplotlib.pyplot as plt; plt.plot(ys); plt.show()");
  assert.ok(results[0].png.startsWith("iVBOR"));
  assert.equal((await interpreter.listCodeContexts()).length > 0, true);
});
