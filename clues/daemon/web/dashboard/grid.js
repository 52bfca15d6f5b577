// Draws the grid of nodes, and describes the chosen one. Names and reasons are only set as text.

const FEW = 128;  // so many nodes or fewer carry their names
const MANY = 1500;
const grid = document.getElementById("grid");
const detail = document.getElementById("detail");
const unpin = document.getElementById("unpin");

let nodes = [];
let remarks = {};
let cells = [];
let layout = null;
let pinned = null;  // the name of the node that was clicked, tapped or reached with the keys
let pointed = null;  // the name of the node under the mouse, which counts while none is pinned

function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children.filter(Boolean));
  return made;
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([s]) => seconds >= 2 * s)
    || [1, "s"];
  return Math.max(0, Math.round(seconds / size)) + unit;
}

function readNodes(page) {
  const data = JSON.parse(page.getElementById("data").textContent);
  remarks = data.remarks;
  nodes = data.nodes.map(([name, kind, age, due]) => ({name, age, due, ...data.kinds[kind]}));
}

function draw(shown) {
  const wanted = shown.map(node => `${node.group} ${node.name}`).join("\n");
  if (wanted !== layout) build(shown);
  layout = wanted;
  shown.forEach((node, index) => paint(Object.assign(cells[index], {node})));
  describe();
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

function paint(cell) {
  const {name, activity, marks} = cell.node;
  const classes = ["cell", activity, marks.length && "marked", name === pinned && "chosen"];
  const wanted = classes.filter(Boolean).join(" ");
  if (cell.className !== wanted) cell.className = wanted;
}

function describe() {
  const name = pinned ?? pointed;
  const node = nodes.find(each => each.name === name);
  detail.classList.toggle("floating", Boolean(node));
  detail.classList.toggle("pinned", Boolean(node && pinned));
  const hint = cells.length ? "Choose a node, or use the arrow keys, to see its reason." : "";
  patchChildren(detail.firstChild, node ? description(node) : [new Text(hint)]);
}

function description(node) {
  const when = node.due === null ? "" : `, in ${duration(node.due)}`;
  const facts = [`${node.activity} for ${duration(node.age)}`, ...node.facts].join(", ");
  const next = node.next ? ` Next${when}: ${node.next}.` : "";
  return [element("b", node.name), new Text(` (${facts}): `), new Text(`${node.reason}.`),
    new Text(next)];
}

function cellOf(name) {
  return cells.find(cell => cell.node.name === name);
}

function pin(name) {
  const before = cellOf(pinned);
  [pinned, pointed] = [name, null];
  [before, cellOf(name)].filter(Boolean).forEach(paint);
  describe();
}

// The description floats over the page, so the cell is then moved out from under it.
function choose(cell) {
  pin(cell.node.name);
  document.documentElement.style.scrollPaddingBottom = `${detail.offsetHeight + 20}px`;
  cell.scrollIntoView({block: "nearest"});
}

function point(name) {
  if (name === pointed) return;
  pointed = name;
  describe();
}

function move(event) {
  const index = cells.indexOf(cellOf(pinned));
  const row = cells[Math.max(0, index)]?.parentNode;
  const across = row && getComputedStyle(row).gridTemplateColumns.split(" ").length;
  const step = {ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across}[event.key];
  if (!row || !step) return;
  event.preventDefault();
  choose(cells[index < 0 ? 0 : Math.max(0, Math.min(cells.length - 1, index + step))]);
}

grid.addEventListener("click", event => event.target.node && choose(event.target));
grid.addEventListener("mousemove", event => event.target.node && point(event.target.node.name));
grid.addEventListener("mouseleave", () => point(null));
grid.addEventListener("keydown", move);
unpin.addEventListener("click", () => {
  pin(null);
  grid.focus({preventScroll: true});
});
document.addEventListener("keydown", event => event.key === "Escape" && pin(null));
