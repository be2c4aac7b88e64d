// Fetches the page again and swaps in the parts marked data-live. Every page also works without it.
const REST_MS = 2000;
const TIMEOUT_MS = 20000;

const toggle = document.getElementById("live");
const stale = document.getElementById("stale");
const waitsForStore = document.querySelector("[data-reload]") !== null;
let pointerIsDown = false;
let isTouch = false;

const isOn = () => toggle.getAttribute("aria-pressed") === "true";
const hasTyped = () => [...document.querySelectorAll("main input, main textarea")].some((one) => one.value !== one.defaultValue);
// A finger leaves :hover behind on what it last touched.
const pointedAt = () => (isTouch ? null : document.querySelector("main :is(tbody tr, li, .line, a, button):hover"));

function whyHeld(part, target) {
  const selection = getSelection();
  if (part.querySelector("details[open]")) return "a traceback is open";
  if (!selection.isCollapsed && selection.containsNode(part, true)) return "text is selected";
  if (part.querySelector("[aria-busy]")) return "a form is being sent";
  return part.contains(target) ? "the pointer is on it" : "";
}

// What is under the pointer must not move, so a part above it keeps its height while it is updated.
function keepHeight(part, target) {
  const isAbove = target !== null && (part.compareDocumentPosition(target) & Node.DOCUMENT_POSITION_FOLLOWING) !== 0;
  const isKept = isAbove && !part.contains(target) && part.closest("main") !== null;
  part.style.height = isKept ? `${part.getBoundingClientRect().height}px` : "";
  part.style.overflow = isKept ? "clip" : "";
}

const targetOf = (element) => element.getAttribute("href") ?? element.form?.action;

function swap(part, fresh) {
  const focused = part.contains(document.activeElement) && targetOf(document.activeElement);
  const scrolled = [...part.querySelectorAll("pre, .graph")].map((block) => [block.scrollLeft, block.scrollTop]);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll("pre, .graph").forEach((block, index) => block.scrollTo(...(scrolled[index] ?? [0, 0])));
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
  // A login in front of the dashboard answers with a redirect to its own page, which is no sign of health.
  const isSignedOut = response.status === 401 || response.redirected;
  if (isSignedOut && hasTyped()) return showStale("You are signed out");
  if (isSignedOut || (waitsForStore && response.status !== 503)) return location.reload();
  if (waitsForStore) return;
  if (!response.ok) return showStale(page.querySelector("h1")?.textContent ?? `Error ${response.status}`);
  if (!page.getElementById("clock")) return showStale("Something else answers in place of the dashboard");
  showStale("");
  // A swap between press and release would swallow the click.
  if (pointerIsDown || !isOn()) return;
  document.title = page.title;
  const target = pointedAt();
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    const isOld = fresh !== null && fresh.innerHTML !== part.innerHTML;
    const reason = isOld ? whyHeld(part, target) : "";
    part.toggleAttribute("data-held", Boolean(reason));
    if (reason) part.dataset.held = `Not updated while ${reason}`;
    keepHeight(part, target);
    if (isOld && !reason) swap(part, fresh);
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
  for (const type of ["pointerdown", "pointermove"]) {
    addEventListener(type, (event) => (isTouch = event.pointerType === "touch"));
  }
  keepRefreshing();
}
