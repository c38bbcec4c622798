import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { Client, hasEnded, type Output, taskModule } from "rekindle";
import { busybox, collect, contents, project, SecondServer, scratch, setting, small, textOf } from "./fixtures.js";

const client = new Client();
const unserved = { queue: "unserved" };

test("a task from start to end", async (t) => {
  const [folder, copy] = [project(t), scratch(t)];
  const script = "src/run.sh; cat text bytes >&2; rekindle checkpoint 7; rekindle result - < /run/rekindle/input.json";
  const files = { src: { from: folder }, again: pathToFileURL(folder), text: "é", bytes: Uint8Array.of(33) };
  const submit = () =>
    client.submit(`docker-archive:${setting("TEST_BUSYBOX_ARCHIVE")}`, script, {
      ...small,
      id: "ts-whole",
      files,
      input: { a: [1] },
    });
  const task = await submit();
  const status = await task.wait();
  assert.deepEqual([status.state, status.result, hasEnded(status)], ["succeeded", { a: [1] }, true], status.message);
  assert.match(status.spec.image, /^blob:/);
  assert.equal((await (await submit()).status()).created_at, status.created_at, "the same content is the same task");

  const [first, ...events] = await collect(task.events());
  assert.deepEqual([first?.type, events.at(-1)?.type], ["queued", "succeeded"]);
  assert.deepEqual(await collect(task.events({ after: first?.seq })), events);
  const output = await collect(task.output());
  assert.equal(textOf(output.filter((piece) => piece.stream === "stderr")), "é!");
  assert.deepEqual(
    await collect(task.output({ after: output[0]?.cursor, offset: output[0]?.offset })),
    output.slice(1),
  );

  assert.equal(String(await task.state()), "7");
  assert.deepEqual(await task.traffic(), []);
  await task.download("/workspace/src", copy);
  assert.deepEqual(contents(copy), contents(folder));

  const next = await client.submit(busybox, ["cat", "in"], {
    ...small,
    after: [task],
    files: { in: { task, path: "text" } },
  });
  assert.equal(textOf(await collect(next.output())), "é");
  await next.wait();
  await task.remove();
  await assert.rejects(task.status(), { name: "NotFoundError", status: 404 });
});

test("a task that cannot start is corrected as advised", async () => {
  const task = await client.submit(busybox, ["absent"], { ...small, ...unserved, start_at: new Date(0) });
  const { advice } = await task.status();
  assert.deepEqual([advice?.action, advice?.suggested], ["retry", { queue: "default" }]);
  await task.retry(advice?.suggested);
  assert.deepEqual((await task.wait()).advice?.fields, ["command", "image"]);
  await task.retry({ image: `${busybox}:misspelt` });
  assert.deepEqual((await task.wait()).advice?.fields, ["image"]);

  await task.retry({ image: busybox, command: "trap '' TERM; echo ready; rekindle receive go" });
  for await (const _ of task.output()) break;
  assert.equal((await task.cancel()).cancelling, true);
  await task.signal("go");
  assert.equal((await task.wait()).state, "cancelled");
});

test("followers lose and repeat nothing when their server is killed", async (t) => {
  const server = await SecondServer.start(t);
  const script = "seq 1 3000; rekindle receive go >/dev/null; seq 3001 6000";
  const direct = await client.submit(busybox, script, { ...small, snapshot_every: "off" });
  const task = new Client(server.url).task(direct.id);
  const [events, waited] = [collect(task.events()), task.wait()];
  const pieces: Output[] = [];
  for await (const piece of task.output()) {
    if (pieces.push(piece) > 1) continue;
    await server.kill();
    await direct.signal("go");
    await server.restart();
  }
  assert.equal(textOf(pieces), Array.from({ length: 6000 }, (_, n) => `${n + 1}\n`).join(""));
  assert.deepEqual(await events, await collect(direct.events()));
  assert.equal((await waited).state, "succeeded");

  const impatient = new Client({ url: server.url, patienceMs: 50 });
  await impatient.whoami();
  await server.kill();
  await assert.rejects(impatient.task("any").wait(), { name: "UnreachableError" });
  await assert.rejects(new Client(server.url).task("any").wait(), { sent: false, message: /rekindle dev/ });
});

test("a Node program is a workflow", async () => {
  const program = `
    import { readFileSync } from "node:fs";
    import * as task from "./task.mjs";
    if (task.state(0) === 0) {
      await task.checkpoint({ é: task.input().n });
      process.exit(75);
    }
    const id = await task.spawn("a b&c", { memory: "64MiB", command: "echo hi > out; rekindle result 5" });
    const [child] = await task.wait([id]);
    await task.fetch(id, "out", "got");
    await task.sleep("10ms");
    const failure = (error) => error.name;
    const failures = [
      await task.receive("never", { timeout: "10ms" }).catch(failure),
      await task.fetch(id, "absent", "x").catch(failure),
      await task.spawn("bad", { memroy: 1 }).catch(failure),
      await task.receive("never", { signal: AbortSignal.abort() }).catch(failure),
    ];
    await task.progress(1, 2, "half");
    await task.result([task.state(), child.result, readFileSync("got", "utf8"), await task.receive("go"), failures]);`;
  const task = await client.submit(`oci:${setting("TEST_NODE_LAYOUT")}`, "node main.mjs", {
    files: { "main.mjs": program, "task.mjs": taskModule },
    input: { n: 3 },
    retry_on_exit: [75],
    snapshot_every: "off",
  });
  await task.signal("go", { by: "ann" });
  const status = await task.wait();
  const failures = ["TimeoutError", "TaskError", "TaskError", "AbortError"];
  assert.deepEqual(status.result, [{ é: 3 }, 5, "hi\n", { by: "ann" }, failures], textOf(await collect(task.output())));
  assert.deepEqual(status.progress, { done: 1, total: 2, message: "half" });
  assert.equal((await collect(client.tasks({ parent: task }))).length, 1);
});

test("a listing turns pages", async () => {
  const tags = { batch: "a=b & c" };
  const tasks = await Promise.all(Array.from({ length: 101 }, () => client.submit("unused", { ...unserved, tags })));
  const listed = await collect(client.tasks({ tags, state: "queued" }));
  assert.deepEqual(listed.map(({ id }) => id).sort(), tasks.map(({ id }) => id).sort());
});

test("secrets, named images and schedules", async () => {
  await client.setSecret("TS_KEY", "a-first-value", { hosts: ["api.example.com"] });
  assert.deepEqual((await client.setSecret("TS_KEY", "a-second-value")).hosts, (await client.secret("TS_KEY")).hosts);
  assert.ok((await collect(client.secrets())).some(({ name }) => name === "TS_KEY"));
  await client.removeSecret("TS_KEY");
  await assert.rejects(client.setSecret("sk-misplaced", "KEY"), (error: Error) => !error.message.includes("misplaced"));

  assert.match((await client.setImage("ts-base", busybox)).image, /^blob:/);
  assert.deepEqual((await collect(client.images()))[0], await client.image("ts-base"));
  await client.setSchedule("ts-daily", "30 6 1 1 *", "named:ts-base", "true", { ...small, timezone: "Europe/Berlin" });
  assert.equal((await client.pauseSchedule("ts-daily")).paused, true);
  assert.deepEqual(await client.resumeSchedule("ts-daily"), await client.schedule("ts-daily"));
  assert.equal((await (await client.runSchedule("ts-daily")).wait()).state, "succeeded");
  await client.removeSchedule("ts-daily");
  await client.removeImage("ts-base");
  assert.ok(!(await collect(client.schedules())).some(({ id }) => id === "ts-daily"));
  assert.match(await client.webhookSecret(), /^whsec_/);
});

test("tokens, over TLS", async (t) => {
  const [token, tokens] = ["a-token-of-16-characters", join(scratch(t), "tokens")];
  writeFileSync(tokens, `owner alice ${token}\n`);
  const caFile = setting("TEST_TLS_CERT");
  const { url } = await SecondServer.start(
    t,
    "--token-file",
    tokens,
    "--tls-cert",
    caFile,
    "--tls-key",
    setting("TEST_TLS_KEY"),
  );
  await assert.rejects(new Client({ url, token }).whoami(), { sent: false, message: /REKINDLE_CA_FILE/ });
  const large = { files: { large: new Uint8Array(32 << 20) } };
  await assert.rejects(new Client({ url, caFile }).submit("unused", large), { name: "UnauthorizedError" });
  assert.deepEqual(await new Client({ url, caFile, token: `${token}\n` }).whoami(), {
    owner: "alice",
    admin: false,
    token: true,
  });
});

test("bad input names its cause", async (t) => {
  for (const [call, expected] of [
    [
      () => client.submit("a", { ...unserved, memory: "128" }),
      { name: "InvalidError", field: "memory", message: /unit/ },
    ],
    [() => client.submit("a", { ...unserved, max_memroy: "1GiB" } as object), { message: /max_memory/ }],
    [() => client.submit("a", { ...unserved, input: { n: Number.NaN } }), { name: "TypeError", message: /^n: NaN/ }],
    [() => client.submit("a", { ...unserved, start_at: new Date("soon") }), { message: /^start_at: Invalid Date/ }],
    [() => client.submit("a", { ...unserved, files: { a: { from: "/absent" } } }), { code: "ENOENT" }],
    [() => client.submit("oci:/absent"), { code: "ENOENT" }],
    [() => client.submit(`oci:${scratch(t)}`), { message: /not an OCI layout/ }],
    [
      () => client.submit(`docker-archive:${setting("TEST_BUSYBOX_ARCHIVE")}:absent`),
      { message: /nothing tagged "absent"/ },
    ],
    [() => client.task("../runners").status(), { name: "NotFoundError", field: "id" }],
    [() => client.task("a").readText("out.txt"), { message: /not an absolute path/ }],
    [() => new Client("ftp://localhost"), { message: /not an HTTP URL/ }],
    [
      () => new Client({ caFile: setting("TEST_TLS_KEY"), url: "https://localhost" }),
      { message: /no PEM certificate/ },
    ],
  ] as const) {
    await assert.rejects(async () => call(), expected);
  }
});
