// Fetches the page again every few seconds, and swaps the parts marked data-live.
// What a user types into lies outside those parts.

const pauseMilliseconds = 2500;
const timeoutMilliseconds = 20000;
let pressed = false;

/**
 * @param {Element} part
 * @returns {boolean} whether a swap would lose a click, the keyboard's place or a selection
 */
function inUse(part) {
  const selection = getSelection();
  const selected = selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
  return pressed || selected || part.querySelector(":focus-visible") !== null;
}

/** @returns {Promise<boolean>} whether the console answered with this page */
async function refresh() {
  const patience = new AbortController();
  setTimeout(() => patience.abort(), timeoutMilliseconds);
  const response = await fetch(location.href, { redirect: "error", signal: patience.signal });
  if (!response.ok) return false;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (next === null || next.isEqualNode(part) || inUse(part)) continue;
    const scrolled = Array.from(part.querySelectorAll(".scroll"), (table) => table.scrollLeft);
    part.replaceWith(next);
    next.querySelectorAll(".scroll").forEach((table, i) => table.scrollTo(scrolled[i] || 0, 0));
  }
  return true;
}

/** @returns {Promise<void>} */
async function keepLive() {
  const offline = document.getElementById("offline");
  if (offline !== null && !document.hidden) {
    const answered = await refresh().catch(() => false);
    offline.toggleAttribute("hidden", answered);
  }
  setTimeout(keepLive, pauseMilliseconds);
}

for (const type of ["pointerdown", "pointerup", "pointercancel", "pointermove"]) {
  addEventListener(type, (event) => { pressed = event instanceof PointerEvent && event.buttons !== 0; });
}
setTimeout(keepLive, pauseMilliseconds);
