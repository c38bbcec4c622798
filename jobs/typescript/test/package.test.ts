import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import * as rekindle from "rekindle";
import * as guest from "rekindle/task";
import { busybox, setting } from "./fixtures.js";

const source = (path: string) => join(setting("TEST_CHECKOUT"), "jobs", path);
const read = (path: string) => readFileSync(source(path), "utf8");
const node = async (...args: string[]) => (await promisify(execFile)(process.execPath, args)).stdout;

test("the types are those of the schemas", async () => {
  const generated = await node(source("typescript/scripts/generate.js"), "--stdout");
  assert.equal(read("typescript/src/schemas.ts"), generated, "run `npm run generate` in jobs/typescript");
});

test("every call of the Python client is here", () => {
  const modules = {
    "rekindle/_client": rekindle.Client.prototype,
    "rekindle/_task": rekindle.Task.prototype,
    "rekindle/_sandbox": rekindle.Sandbox.prototype,
    "rekindle/_files": rekindle.Task.prototype,
    "rekindle/_process": rekindle.Process.prototype,
    "rekindle/_attachment": rekindle.Attachment.prototype,
    "rekindle_task/__init__": guest,
  };
  for (const [module, calls] of Object.entries(modules)) {
    const names = read(`python/src/${module}.py`).match(/(?<=^(?: {4})?(?:async )?def )[a-z]\w*/gm) ?? [];
    const missing = names.filter((name) => !(name.replace(/_(.)/g, (_, first) => first.toUpperCase()) in calls));
    assert.ok(names.length > 0, module);
    assert.deepEqual(missing, [], module);
  }
});

test("the README's example runs", async () => {
  const example = /```js\n(.*?)```/s.exec(readFileSync("node_modules/rekindle/README.md", "utf8"))?.[1] ?? "";
  writeFileSync("example.mjs", example.replaceAll('"alpine"', JSON.stringify(busybox)));
  assert.match(await node("example.mjs"), /^queued .*progress counting\n.*\nsucceeded 2\n42\n/s);
});

/** The compiler checks this, and nothing runs it. */
export async function misuse(client: rekindle.Client) {
  // @ts-expect-error: fields are spelled as in a task file
  await client.submit("alpine", "true", { maxMemory: "1GiB" });
  // @ts-expect-error: a duration has a unit
  await client.createSandbox("alpine", { idle_timeout: 60 });
  // @ts-expect-error: there is no such state
  return (await client.task("a").wait()).state === "done";
}
