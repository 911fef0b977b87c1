// Folding, links, the error filter, the theme and the keyboard.
const all = (selector) => [...document.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);
const steps = all(".step");
const belowTheBar = () => one("nav").getBoundingClientRect().bottom;
const topOf = (element) => element.getBoundingClientRect().top;
const isShown = (element) => element.checkVisibility();

function setWhole(folded, isWhole) {
  folded.classList.toggle("whole", isWhole);
  folded.lastChild.setAttribute("aria-expanded", isWhole);
}

function showOnlyErrors(isOn) {
  document.body.classList.toggle("only-errors", isOn);
  one("#errors").setAttribute("aria-pressed", isOn);
}

function reveal(element) {
  for (let each = element; each; each = each.parentElement) {
    if (each.matches("details") && !each.firstChild.contains(element)) each.open = true;
    if (each.matches(".folded")) setWhole(each, true);
  }
  if (!isShown(element)) showOnlyErrors(false);
}

// Make a change, and leave an element where it was on the screen.
function keepingInPlace(element, change) {
  const before = Math.max(topOf(element), belowTheBar());
  change();
  if (isShown(element)) scrollBy(0, topOf(element) - before);
}

function stepAtTheTop() {
  const bar = belowTheBar();
  return all("main > .steps > .step").find((step) => step.getBoundingClientRect().bottom > bar + 8);
}

function goTo(element) {
  if (!element) return;
  reveal(element);
  element.scrollIntoView();
  element.closest("details")?.firstChild.focus({ preventScroll: true });
}

const followTheLink = () => goTo(document.getElementById(location.hash.slice(1)));

function move(candidates, by) {
  const focused = document.activeElement.closest(".step");
  const { top, bottom } = focused?.getBoundingClientRect() ?? {};
  const isOnScreen = bottom > 0 && top < innerHeight;
  const to = isOnScreen ? candidates[candidates.indexOf(focused) + by] : stepAtTheTop();
  to?.firstChild.focus();
}

let errorAt = -1;
function nextError() {
  const errors = all(".error");
  if (!errors.length) return;
  errorAt = (errorAt + 1) % errors.length;
  goTo(errors[errorAt]);
}

const areMostOpen = () => steps.filter((step) => step.open).length * 2 > steps.length;
const labelFold = () => (one("#fold").textContent = areMostOpen() ? "Fold all" : "Unfold all");

one("#fold").addEventListener("click", () => {
  const open = !areMostOpen();
  const change = () => steps.forEach((step) => (step.open = open));
  keepingInPlace(stepAtTheTop() ?? one("main"), change);
  labelFold();
});
one("#errors").addEventListener("click", () => {
  const isOn = !document.body.matches(".only-errors");
  keepingInPlace(stepAtTheTop() ?? one("main"), () => showOnlyErrors(isOn));
  if (!isOn) return;
  for (const each of all("details.has-errors")) each.open = true;
  errorAt = -1;
  nextError();
});
one("#theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
});
document.addEventListener("click", (event) => {
  const { target } = event;
  const folded = target.matches(".more") && target.parentElement;
  const details = target.closest("summary")?.parentElement;
  if (folded && folded.matches(".whole")) {
    keepingInPlace(target, () => setWhole(folded, false));
  } else if (folded) {
    setWhole(folded, true);
  } else if (details?.open) {
    event.preventDefault();
    keepingInPlace(details, () => (details.open = false));
  } else if (target.closest("a")?.hash === location.hash) {
    followTheLink(); // the address does not change, so nothing else would open it again
  }
  if (details) setTimeout(labelFold);
});
one(".columns").addEventListener("keydown", (event) => {
  const { target, currentTarget: columns } = event;
  const next = {
    ArrowLeft: target.previousSibling,
    ArrowRight: target.nextSibling,
    Home: columns.firstChild,
    End: columns.lastChild,
  }[event.key];
  if (!next) return;
  event.preventDefault();
  [target.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
});
document.addEventListener("keydown", (event) => {
  if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = {
    "/": () => (one("#search").focus(), one("#search").select()),
    j: () => move(steps.filter(isShown), 1),
    k: () => move(steps.filter(isShown), -1),
    e: nextError,
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("hashchange", followTheLink);
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--bar", `${belowTheBar()}px`);
}).observe(one("nav"));
labelFold();
followTheLink();
