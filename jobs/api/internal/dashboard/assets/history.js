// Brings the reader back to where they left a page. A browser cannot, since the page is empty until the server has answered.

history.scrollRestoration = "manual";

/** By the key of their entry in the browser's history. */
const places = new Map();
let entry;

/** Notes the place in the entry that has just been left, whose page is still there. */
export function leavePlace(root) {
  places.set(entry, { top: scrollY, height: root.offsetHeight, link: document.activeElement?.closest("main a")?.href });
  if (!history.state) history.replaceState(Math.random(), "");
  entry = history.state;
}

/** Scrolls to the current entry's place. Once the link that had the focus is there, it takes it back from the title. */
export function returnToPlace(root, signal) {
  const { top = 0, height, link } = places.get(entry) ?? {};
  root.style.minHeight = top > 0 ? `${height}px` : "";
  scrollTo(0, top);
  if (!link) return;
  const observer = new MutationObserver(() => {
    if (!document.activeElement.matches("h1")) return observer.disconnect();
    [...root.querySelectorAll("a")].find(({ href }) => href === link)?.focus({ preventScroll: true });
  });
  observer.observe(root, { childList: true, subtree: true });
  signal.addEventListener("abort", () => observer.disconnect());
}
