// A form is sent once, however often it is clicked, and shows that it is working.
addEventListener("submit", (event) => {
  if (event.target.hasAttribute("aria-busy")) event.preventDefault();
  event.target.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", () => {
  for (const form of document.forms) form.removeAttribute("aria-busy");
});

// The next page can arrive between the clicks of a double click, and put another action's button under the pointer.
const DOUBLE_CLICK_MS = 700;
const DOUBLE_CLICK_PX = 4;
const LAST_CLICK = "taskservice-click";
function continuesLastClick(event) {
  const [time, x, y] = JSON.parse(sessionStorage.getItem(LAST_CLICK)) ?? [0, 0, 0];
  const isSoon = Math.abs(Date.now() - time) < DOUBLE_CLICK_MS;
  return isSoon && Math.hypot(event.clientX - x, event.clientY - y) < DOUBLE_CLICK_PX;
}
addEventListener("click", (event) => {
  if (!event.detail || !event.target.closest("button")?.form?.action.includes("/actions/")) return;
  if (continuesLastClick(event)) event.preventDefault();
  else sessionStorage.setItem(LAST_CLICK, JSON.stringify([Date.now(), event.clientX, event.clientY]));
});
// A pointer that has left the spot and come back means its next click.
addEventListener("pointermove", (event) => {
  if (!continuesLastClick(event)) sessionStorage.removeItem(LAST_CLICK);
});

// Tab stops once in each row of the grid, and the arrow keys move along it.
addEventListener("keydown", (event) => {
  const side = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" }[event.key];
  if (side && !event.altKey && event.target.matches(".cells a")) {
    event.preventDefault();
    event.target[side]?.focus();
  }
});

// A page that answers a POST cannot be fetched again, so Back and Reload lead to the page that the form was on.
if (document.body.dataset.address) history.replaceState(null, "", document.body.dataset.address);

// No page is cached, so what was typed is kept in the form's own entry of the history, for Back to find.
const draft = document.querySelector("form[data-draft]");
draft?.addEventListener("submit", () => history.replaceState({ typed: Object.fromEntries(new FormData(draft)) }, ""));
addEventListener("pageshow", () => {
  const typed = history.state?.typed;
  for (const field of typed && draft ? draft.querySelectorAll("input, textarea") : []) {
    if (field.type === "checkbox") field.checked = field.name in typed;
    else field.value = typed[field.name] ?? "";
    if (typed[field.name]) field.closest("details")?.setAttribute("open", "");
  }
});

// A notice tells of one moment, so it goes once there has been time to read it.
const notice = document.getElementById("notice");
if (notice) setTimeout(() => notice.remove(), 5000 + 80 * notice.textContent.length);

// A narrow screen shows the part of the graph that has this task.
const current = document.querySelector(".graph .current");
if (current) current.closest(".graph").scrollLeft = current.getBoundingClientRect().left - innerWidth / 4;
