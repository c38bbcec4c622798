// Reads and writes the address of a page: #/SECTION/ID/REST?QUERY.

/** Never throws, and keeps a plus sign. */
export const unescaped = (part) => new URLSearchParams(`_=${part.replace(/[+&]/g, encodeURIComponent)}`).get("_");

/** The parts of the current address. Those of rest stay escaped, since a file's name need not be UTF-8. */
export function here() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [section, id = "", ...rest] = path.split("/");
  return { section: unescaped(section) || "tasks", id: unescaped(id), rest, query: new URLSearchParams(search) };
}

/** The address of a page, from its path's parts and its query. */
export function address(parts, query = {}) {
  const search = String(new URLSearchParams(query));
  return `#/${parts.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

/** The address of a list with one more filter. On that list the others stay, except the one that it contradicts. */
export function narrowed(list, name, value) {
  const { section, id, query } = here();
  const subject = (filter) => (filter[0] === "tag" ? `tag ${filter[1].split("=")[0]}` : filter[0]);
  const others = section === list && !id ? [...query].filter((other) => other[0] !== "cursor" && subject(other) !== subject([name, value])) : [];
  return address([list], value ? [...others, [name, value]] : others);
}
