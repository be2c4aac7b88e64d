// Fetches the page again and swaps in the parts marked data-live. Every page also works without it.
const REST_MS = 2000;
const TIMEOUT_MS = 20000;

const toggle = document.getElementById("live");
const stale = document.getElementById("stale");
const waitsForStore = document.querySelector("[data-reload]") !== null;
let pointerIsDown = false;

const isOn = () => toggle.getAttribute("aria-pressed") === "true";

function isInUse(part) {
  const selection = getSelection();
  return (
    part.querySelector("details[open], [aria-busy]") !== null ||
    (!selection.isCollapsed && selection.containsNode(part, true))
  );
}

const targetOf = (element) => element.getAttribute("href") ?? element.form?.action;

function swap(part, fresh) {
  const focused = part.contains(document.activeElement) && targetOf(document.activeElement);
  const scrolled = [...part.querySelectorAll("pre")].map((block) => block.scrollTop);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll("pre").forEach((block, index) => (block.scrollTop = scrolled[index] ?? 0));
  if (focused) {
    [...part.querySelectorAll("a, button")].find((one) => targetOf(one) === focused)?.focus({ preventScroll: true });
  }
}

function showStale(cause) {
  stale.textContent = cause && `${cause}. What you see is from ${document.getElementById("clock").textContent}.`;
  stale.hidden = !cause;
  document.body.classList.toggle("stale", Boolean(cause));
}

async function refresh() {
  let response, page;
  try {
    response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return showStale("The dashboard does not answer");
  }
  if (response.status === 401 || (waitsForStore && response.status !== 503)) return location.reload();
  if (waitsForStore) return;
  if (!response.ok) return showStale(page.querySelector("h1")?.textContent ?? `Error ${response.status}`);
  showStale("");
  // A swap between press and release would swallow the click.
  if (pointerIsDown || !isOn()) return;
  document.title = page.title;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh && !fresh.isEqualNode(part) && !isInUse(part)) swap(part, fresh);
  }
}

async function keepRefreshing() {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, REST_MS));
    if (isOn() && !document.hidden) await refresh();
  }
}

if (waitsForStore || document.querySelector("main [data-live]")) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    toggle.setAttribute("aria-pressed", !isOn());
    toggle.textContent = isOn() ? "Live" : "Paused";
  });
  for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
    addEventListener(type, () => (pointerIsDown = type === "pointerdown"));
  }
  keepRefreshing();
}
