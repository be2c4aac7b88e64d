// A form is sent once, however often it is clicked, and shows that it is working.
addEventListener("submit", (event) => {
  if (event.target.hasAttribute("aria-busy")) event.preventDefault();
  event.target.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", () => {
  for (const form of document.forms) form.removeAttribute("aria-busy");
});

// Tab stops once in each row of the grid, and the arrow keys move along it.
addEventListener("keydown", (event) => {
  const side = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" }[event.key];
  if (side && !event.altKey && event.target.matches(".cells a")) {
    event.preventDefault();
    event.target[side]?.focus();
  }
});
