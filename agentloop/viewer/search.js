// Search runs on one string of all the page's text, so it finds words in folded steps and across
// Markdown's tags. Only the current match is unfolded, and only those near it are highlighted.
const MOST_MATCHES = 10_000;
const HIGHLIGHTED_ON_EACH_SIDE = 200;
const BLOCKS = "p, div, li, td, th, pre, dt, dd, summary, h1, h2, h3, h4, h5, h6";
const REPEATS = ".gist:not(.code), .overview, .link, .keys, button"; // of what stands elsewhere, or no text of the run's

let index;
let matches = [];
let current = 0;

function buildIndex() {
  const [nodes, starts, pieces] = [[], [], []];
  const walker = document.createTreeWalker(one("main"), NodeFilter.SHOW_TEXT);
  let [length, lastBlock] = [0, null];
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (node.parentElement.closest(REPEATS)) continue;
    const block = node.parentElement.closest(BLOCKS);
    const gap = block === lastBlock ? "" : "\0";
    nodes.push(node);
    starts.push(length + gap.length);
    pieces.push(gap, node.data);
    length += gap.length + node.length;
    lastBlock = block;
  }
  return { nodes, starts, text: pieces.join("") };
}

// The text node that holds a position, and the offset in it.
function locate(position) {
  let [low, high] = [0, index.starts.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (index.starts[middle] <= position) low = middle;
    else high = middle - 1;
  }
  return [index.nodes[low], position - index.starts[low]];
}

function rangeOf([start, end]) {
  const range = new Range();
  const [lastNode, lastOffset] = locate(end - 1);
  range.setStart(...locate(start));
  range.setEnd(lastNode, lastOffset + 1);
  return range;
}

function find(query) {
  const found = [];
  if (!query) return found;
  index ??= buildIndex();
  const literal = query.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  for (const match of index.text.matchAll(new RegExp(literal.replace(/\s+/g, "\\s+"), "giu"))) {
    if (found.push([match.index, match.index + match[0].length]) === MOST_MATCHES) break;
  }
  return found;
}

function showMatch() {
  const count = matches.length;
  const total = `${count.toLocaleString("en")}${count === MOST_MATCHES ? "+" : ""}`;
  const none = one("#search").value.trim() ? "No match" : "";
  one("#found").textContent = count ? `${current + 1} of ${total}` : none;
  one("#previous").hidden = one("#next").hidden = count < 2;
  CSS.highlights?.clear();
  if (!count) return;
  const range = rangeOf(matches[current]);
  const first = Math.max(current - HIGHLIGHTED_ON_EACH_SIDE, 0);
  const near = matches.slice(first, current + HIGHLIGHTED_ON_EACH_SIDE).map(rangeOf);
  CSS.highlights?.set("found", new Highlight(...near));
  CSS.highlights?.set("current", new Highlight(range));
  reveal(range.startContainer.parentElement);
  scrollBy(0, topOf(range) - innerHeight / 2);
}

function stepThrough(by) {
  current = matches.length && (current + by + matches.length) % matches.length;
  showMatch();
}

function firstFromHere() {
  const step = stepAtTheTop();
  if (!step || topOf(one("main > .steps")) > belowTheBar()) return 0;
  const isEarlier = ([start]) =>
    step.compareDocumentPosition(locate(start)[0]) & Node.DOCUMENT_POSITION_PRECEDING;
  return Math.max(matches.findIndex((match) => !isEarlier(match)), 0);
}

// Wait for a pause in typing, so that the first letters of a word do not unfold steps.
let typing;
function search() {
  clearTimeout(typing);
  typing = undefined;
  matches = find(one("#search").value.trim());
  current = firstFromHere();
  showMatch();
}

one("#search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, 120);
});
one("#search").addEventListener("keydown", ({ key, shiftKey }) => {
  if (key === "Enter" && typing) search();
  else if (key === "Enter") stepThrough(shiftKey ? -1 : 1);
  if (key !== "Escape") return;
  const found = matches.length ? locate(matches[current][0])[0].parentElement : null;
  const summary = found?.closest("details")?.firstChild;
  // This waits for the box to clear itself.
  setTimeout(() => (summary ? summary.focus({ preventScroll: true }) : one("#search").blur()));
});
one("#previous").addEventListener("click", () => stepThrough(-1));
one("#next").addEventListener("click", () => stepThrough(1));
