// Writes src/schemas.ts from the server's description. With --stdout, it prints it instead.

import { readFileSync, writeFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

const description = new URL("../../../schemas/openapi.json", import.meta.url);
const { components } = JSON.parse(readFileSync(description, "utf8"), (key, value) => {
  if (key === "$ref") return value.replace("#/components/schemas/", "#/definitions/");
  if (typeof value?.$ref === "string") return { $ref: value.$ref }; // with a description, it would be a second type
  return typeof value?.description === "string" && Object.keys(value).length === 1
    ? { ...value, tsType: "unknown" } // any JSON, and not any object
    : value;
});

const byName = Object.fromEntries(
  Object.keys(components.schemas).map((name) => [name, { $ref: `#/definitions/${name}` }]),
);
const types = await compile({ type: "object", properties: byName, definitions: components.schemas }, "Schemas", {
  bannerComment: "// Generated from schemas/openapi.json by `npm run generate`. Do not edit.",
  additionalProperties: false,
  style: { printWidth: 120 },
});

if (process.argv.includes("--stdout")) process.stdout.write(types);
else writeFileSync(new URL("../src/schemas.ts", import.meta.url), types);
