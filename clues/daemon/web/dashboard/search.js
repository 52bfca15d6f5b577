// The search box. Nodes are in the page, and are filtered here. A job is asked of the daemon.

const TYPING_PAUSE = 250;  // ms
const find = document.getElementById("find");
const found = document.getElementById("found");
const tally = document.getElementById("tally");
const STATES = find.dataset.states.split(" ");

let answered = "";  // the job id that `found` is about
let typing = null;

function searchWords() {
  return find.value.split(/\s+/).filter(Boolean);
}

function jobSought() {
  const words = searchWords().filter((word, index) => index || word.toLowerCase() !== "job");
  return words.length === 1 ? words[0] : "";
}

// A word has one meaning, the first that fits: a state, a name or group, or a word of a reason.
// So `on` is not found in "donor01" or "reservation", nor `gpu` in the reason of another node.
function testFor(word) {
  if (STATES.includes(word)) {
    return node => node.state === word || node.activity === word || node.marks.includes(word);
  }
  const listed = nodeList(word);
  const named = node => [node.name, node.group].some(name => name.toLowerCase().includes(word))
    || listed(node.name.toLowerCase());
  if (nodes.some(named)) return named;
  const whole = /^\d+$/.test(word) ? "(?!\\d)" : "";
  const said = new RegExp(`(?<![a-z0-9])${word.replace(/[^a-z0-9]/g, "\\$&")}${whole}`, "i");
  return node => said.test(node.reason);
}

// Whether a name is in a folded list, as the panels print them: `gpu1,n[01-04,07]`.
function nodeList(text) {
  const items = [...text.matchAll(/([^,[]+)(?:\[([\d,-]+)\]([^,]*))?/g)];
  return name => items.some(([, before, ranges, after]) => {
    if (!ranges) return name === before;
    const digits = name.slice(before.length, name.length - after.length);
    return name === before + digits + after && ranges.split(",").some(range => {
      const [low, high = low] = range.split("-");
      const number = parseInt(digits, 10);
      return number >= low && number <= high && String(number).padStart(low.length, "0") === digits;
    });
  });
}

function showMatches() {
  const tests = searchWords().map(word => testFor(word.toLowerCase()));
  const shown = nodes.filter(node => tests.every(test => test(node)));
  draw(shown);
  const said = tallyOf(shown.length, tests.length > 0);
  if (tally.textContent !== said) tally.textContent = said;
  return shown;
}

function tallyOf(matches, searching) {
  if (!searching) return nodes.length ? "" : remarks.ifEmpty;
  if (matches) {
    const [part, all] = [matches, nodes.length].map(count => count.toLocaleString("en"));
    return `${part} of ${all} nodes found for "${find.value.trim()}".`;
  }
  if (found.hasChildNodes()) return "";
  return answered ? `No node or job matches. ${remarks.hiddenJobs}` : "No node matches.";
}

async function findJob() {
  const sought = jobSought();
  if (!sought) return;
  const answer = await fetchPage(`?job=${encodeURIComponent(sought)}`);
  if (sought !== jobSought()) return;
  answered = sought;
  patchChildren(found, [...answer.body.childNodes]);
}

function search() {
  if (jobSought() !== answered) {
    answered = "";
    found.replaceChildren();
  }
  const shown = showMatches();
  const sought = find.value.trim();
  const meant = shown.length === 1 ? shown[0] : shown.find(node => node.name === sought);
  if (sought && meant) pin(meant.name);
  clearTimeout(typing);
  typing = setTimeout(() => findJob().then(showMatches, warn), TYPING_PAUSE);
}

find.addEventListener("input", search);
document.getElementById("legend").addEventListener("click", event => {
  const word = event.target.closest("button")?.value;
  if (!word) return;
  find.value = find.value === word ? "" : word;
  search();
});
