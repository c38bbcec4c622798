import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "rekindle";
import { busybox, collect, SecondServer, small } from "./fixtures.js";

test("a frozen server ends every call, and a quiet one none", async (t) => {
  const [server, healthy] = [await SecondServer.start(t), new Client({ patienceMs: 0 })];
  await using quiet = await healthy.createSandbox(busybox, small);
  const queued = await healthy.submit("unused", { queue: "unserved" });
  const lasting = Promise.all([
    quiet.exec("until [ -e /tmp/go ]; do sleep 1; done"),
    collect(queued.output()),
    queued.wait(),
  ]);

  const client = new Client({ url: server.url, patienceMs: 0 });
  const [task, box] = [client.task(queued.id), client.sandbox(quiet.id)];
  const [events, process] = [task.events(), await box.start("sleep 600")];
  await events.next();
  const attachment = await process.attach();
  server.freeze();
  const calls = [
    task.status(),
    task.wait(),
    events.next(),
    collect(task.output()),
    collect(attachment),
    process.attach(),
    box.exec("true"),
    box.writeFile("/workspace/large", new Uint8Array(64 << 20)),
  ];
  await Promise.all(calls.map((call) => assert.rejects(call, { name: "UnreachableError", message: /silent for 20s/ })));

  await quiet.writeFile("/tmp/go", "");
  await queued.cancel();
  const [result, output, status] = await lasting;
  assert.deepEqual([result.exit_code, output, status.state], [0, [], "cancelled"]);
});
