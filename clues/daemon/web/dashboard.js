"use strict";
// Draws the grid of nodes, and keeps the page fresh. Names and reasons are only ever set as text.

const FEW = 128;  // so many nodes or fewer carry their names
const MANY = 1500;
const [grid, detail, find, lost] =
  ["grid", "detail", "find", "lost"].map(id => document.getElementById(id));

let nodes = [];
let cells = [];
let layout = null;
let chosen = null;  // a node's name

function element(name, text = "") {
  return Object.assign(document.createElement(name), {textContent: text});
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([s]) => seconds >= 2 * s)
    || [1, "s"];
  return Math.max(0, Math.round(seconds / size)) + unit;
}

function read(page) {
  const data = JSON.parse(page.getElementById("data").textContent);
  nodes = data.nodes.map(([name, kind, age, due]) => {
    const [state, group, marks, reason, next, watts] = data.kinds[kind];
    return {name, age, due, state, group, marks, reason, next, watts};
  });
}

// Cells are made anew only when the set of nodes changes, so a refresh keeps the scroll position.
function build(shown) {
  const titled = nodes.some(node => node.group !== nodes[0].group);
  const named = shown.length <= FEW;
  const longest = Math.max(0, ...(named ? shown : []).map(node => node.name.length));
  grid.classList.toggle("few", named);
  document.body.classList.toggle("many", shown.length > MANY);
  grid.style.setProperty("--named", `${36 + 7.5 * Math.min(longest, 28)}px`);
  const parts = [];
  cells = shown.map((node, index) => {
    if (!index || node.group !== shown[index - 1].group) {
      parts.push(...(titled ? [element("h3", node.group)] : []), element("div"));
    }
    return parts.at(-1).appendChild(element("i", named ? node.name : ""));
  });
  grid.replaceChildren(...parts);
}

function draw() {
  const words = find.value.toLowerCase().split(/\s+/).filter(Boolean);
  // A state's name means that state, though reasons use such words too.
  const states = new Set(nodes.map(node => node.state));
  const shown = nodes.filter(node => words.every(word => states.has(word) ? node.state === word
    : [node.name, node.group, node.marks, node.reason].join(" ").toLowerCase().includes(word)));
  const wanted = shown.map(node => `${node.group} ${node.name}`).join("\n");
  if (wanted !== layout) build(shown);
  layout = wanted;
  if (words.length && shown.length === 1) chosen = shown[0].name;
  shown.forEach((node, index) => paint(Object.assign(cells[index], {node})));
  describe();
}

function paint(cell) {
  const {name, state, marks} = cell.node;
  const classes = `cell ${state}${marks ? " marked" : ""}${name === chosen ? " chosen" : ""}`;
  if (cell.className !== classes) cell.className = classes;
}

function chosenIndex() {
  return cells.findIndex(cell => cell.node.name === chosen);
}

function describe() {
  const node = cells[chosenIndex()]?.node;
  if (!node) {
    detail.textContent = cells.length ? "Point at a node, or use the arrow keys, to see why."
      : nodes.length ? "No node matches." : "No node has been read yet.";
    return;
  }
  const when = node.due === null ? "" : `, in ${duration(node.due)}`;
  const facts = [`${node.state} for ${duration(node.age)}`, node.marks, node.watts];
  detail.replaceChildren(
    element("b", node.name),
    ` (${facts.filter(Boolean).join(", ")}): ${node.reason}.`,
    node.next ? ` Next${when}: ${node.next}.` : "");
}

function choose(cell) {
  if (!cell?.node) return;
  const before = cells[chosenIndex()];
  chosen = cell.node.name;
  [before, cell].filter(Boolean).forEach(paint);
  describe();
}

function move(event) {
  const index = chosenIndex();
  const row = cells[Math.max(0, index)]?.parentNode;
  const across = row && getComputedStyle(row).gridTemplateColumns.split(" ").length;
  const step = {ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across}[event.key];
  if (!row || !step) return;
  event.preventDefault();
  const cell = cells[index < 0 ? 0 : Math.max(0, Math.min(cells.length - 1, index + step))];
  choose(cell);
  cell.scrollIntoView({block: "nearest"});
}

async function refresh() {
  // Not `location.href`: fetch refuses an address that holds a login.
  const address = location.origin + location.pathname;
  const reply = await fetch(address, {signal: AbortSignal.timeout(30000)});
  if (!reply.ok) throw new Error(`it answered ${reply.status}`);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const parts = "header p, [data-live]";
  const fresh = page.querySelectorAll(parts);
  document.querySelectorAll(parts).forEach((part, index) => {
    // Leave alone what is being selected for copying.
    const selecting = !getSelection().isCollapsed && getSelection().containsNode(part, true);
    if (!selecting && !part.isEqualNode(fresh[index])) part.replaceWith(fresh[index]);
  });
  read(page);
  draw();
}

async function keepFresh() {
  for (;;) {
    // Each look costs the daemon in step with its nodes, so a large cluster is asked less often.
    await new Promise(resolve => setTimeout(resolve, Math.min(10000, 2000 + nodes.length)));
    if (document.hidden) continue;
    const problem = await refresh().then(() => "", error => error.message);
    lost.textContent = problem && `No news from the daemon (${problem}). What you see is old.`;
    lost.hidden = !problem;
    document.body.classList.toggle("lost", Boolean(problem));
  }
}

for (const kind of ["pointermove", "click"]) {
  grid.addEventListener(kind, event => choose(event.target));
}
grid.addEventListener("keydown", move);
find.addEventListener("input", draw);
read(document);
draw();
keepFresh();
