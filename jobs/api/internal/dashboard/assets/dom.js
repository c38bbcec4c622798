// Builds and updates the page. A string only ever becomes a text node or an attribute's value.

const svgNamespace = "http://www.w3.org/2000/svg";
const handlers = ["onclick", "onsubmit", "onpointermove", "onpointerleave"];

/** Makes an HTML element. Attributes and children that are false, null or undefined are left out. */
export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

/** Makes an SVG element, as h does. */
export const svg = (tag, attributes, ...children) => fill(document.createElementNS(svgNamespace, tag), attributes, children);

const present = (value) => value !== false && value !== null && value !== undefined;

const nodes = (children) =>
  children.flat(Infinity).filter(present).map((child) => (child instanceof Node ? child : document.createTextNode(child)));

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * Makes a parent's children look like these. It edits those that are there, so that
 * focus, selection and scrolling survive. A data-key ties an element to its record.
 */
export function render(parent, ...children) {
  const fresh = nodes(children);
  const wanted = new Set(fresh.map(keyOf));
  const keyed = new Map();
  for (const old of [...parent.childNodes].filter(keyOf)) {
    if (wanted.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  let next = parent.firstChild;
  for (const node of fresh) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : !keyOf(next) && next;
    const kept = old && old.nodeName === node.nodeName ? update(old, node) : node;
    if (kept === next) next = next.nextSibling;
    else parent.insertBefore(kept, next);
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

const keyOf = (node) => node?.dataset?.key;

function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name); // the reader opens <details>
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of handlers) old[name] = fresh[name];
  render(old, [...fresh.childNodes]);
  return old;
}
