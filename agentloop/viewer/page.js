const all = (selector) => [...document.querySelectorAll(selector)];
const [search, found, fold, theme] = all("#search, #found, #fold, #theme");
const steps = all(".step");
const revealed = [];
const MOST_HIGHLIGHTS = 2000;

function reveal(node) {
  for (; node; node = node.parentElement) {
    const shut = node;
    if (shut.matches("details:not([open])")) {
      shut.open = true;
      revealed.push(() => (shut.open = false));
    } else if (shut.matches(".folded:not(.whole)")) {
      shut.classList.add("whole");
      revealed.push(() => shut.classList.remove("whole"));
    }
  }
}

function filter() {
  const query = search.value.trim();
  const pattern = new RegExp(query.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"), "giu");
  const ranges = [];
  let count = 0;
  for (const undo of revealed.splice(0)) undo();
  for (const step of steps) step.hidden = Boolean(query);
  const texts = query ? all("h1, .text, .step .recovery > *, .call b") : [];
  for (const element of texts) {
    const matches = [...element.textContent.matchAll(pattern)];
    if (!matches.length) continue;
    count += matches.length;
    reveal(element);
    for (let step = element; (step = step.parentElement.closest(".step")); ) step.hidden = false;
    for (const match of matches.slice(0, MOST_HIGHLIGHTS - ranges.length)) {
      const range = new Range();
      range.setStart(element.firstChild, match.index);
      range.setEnd(element.firstChild, match.index + match[0].length);
      ranges.push(range);
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
  found.textContent = query ? `${count} ${count === 1 ? "match" : "matches"}` : "";
}

function labelFold() {
  fold.textContent = steps.some((step) => !step.open) ? "Unfold all" : "Fold all";
}

search.addEventListener("input", filter);
document.addEventListener("toggle", labelFold, true);
fold.addEventListener("click", () => {
  const open = steps.some((step) => !step.open);
  for (const step of steps) step.open = open;
});
theme.addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
});
document.addEventListener("click", ({ target }) => {
  if (target.matches(".more")) target.parentElement.classList.toggle("whole");
  const link = target.closest(".columns a");
  if (link) reveal(document.querySelector(link.hash));
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus();
});
labelFold();
