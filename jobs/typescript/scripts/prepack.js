// Builds dist, so that `npm pack` works in a fresh clone.

import { execSync } from "node:child_process";
import { existsSync, rmSync } from "node:fs";

const run = (command) => execSync(command, { stdio: ["ignore", process.stderr, process.stderr] });

if (!existsSync("node_modules/typescript")) run("npm ci --include=dev --ignore-scripts --no-dry-run");
rmSync("dist", { recursive: true, force: true });
run("tsc");
