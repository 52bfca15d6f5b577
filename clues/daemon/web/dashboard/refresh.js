// Keeps the page up to date, and says so at the top of the window whenever it is not.

// All in ms.
const SHORTEST_PERIOD = 2000;
const LONGEST_PERIOD = 10000;
const LATE = 5000;  // a page that is due has this long to come
const HEALTH_TIMEOUT = 3000;
const PAGE_TIMEOUT = 30000;
const LIVE_PARTS = "header p, [data-live]";
const lost = document.getElementById("lost");

let shownAt = performance.timeOrigin;  // when the data on the page was asked for
let askedAt = shownAt;  // when the last refresh began
let refreshing = false;
let problem = "";  // stands until a refresh succeeds

// The wall clock goes on while a laptop sleeps, but it can also be set back.
function since(time) {
  return Math.abs(Date.now() - time);
}

// Each refresh costs the daemon in step with its nodes, so a large cluster is asked less often.
function period() {
  return Math.min(LONGEST_PERIOD, SHORTEST_PERIOD + nodes.length);
}

async function get(path, timeout) {
  // Not a relative address: fetch refuses one if the page's own address holds a login.
  const address = new URL(path, location.origin + location.pathname);
  const reply = await fetch(address, {signal: AbortSignal.timeout(timeout)});
  const text = await reply.text();
  if (!reply.ok) throw new Error(`it answered ${reply.status}: ${text.trim().slice(0, 100)}`);
  return text;
}

async function fetchPage(query) {
  return new DOMParser().parseFromString(await get(query, PAGE_TIMEOUT), "text/html");
}

async function refresh() {
  const began = askedAt = Date.now();
  const page = await fetchPage("");
  const fresh = page.querySelectorAll(LIVE_PARTS);
  document.querySelectorAll(LIVE_PARTS).forEach((part, index) => patch(part, fresh[index]));
  readNodes(page);
  await findJob().finally(showMatches);
  [shownAt, problem] = [began, ""];
}

function warn(error) {
  const causes = {TimeoutError: "it does not answer", TypeError: "it cannot be reached"};
  problem = causes[error.name] ?? error.message;
  showFreshness();
}

function showFreshness() {
  const old = since(shownAt) > period() + LATE;
  // A tab that was hidden is old too. It is greyed at once, but its refresh is given a moment.
  const cause = problem || (old && refreshing && since(askedAt) > 1000 ? "it is slow" : "");
  const text = cause && `No news from the daemon: ${cause}. What you see is old.`;
  if (lost.textContent !== text) lost.textContent = text;
  document.body.classList.toggle("lost", old || Boolean(problem));
}

function tick() {
  if (!document.hidden && !refreshing && since(askedAt) >= (problem ? SHORTEST_PERIOD : period())) {
    refreshing = true;
    refresh().catch(warn).finally(() => {
      refreshing = false;
      showFreshness();
    });
  }
  showFreshness();
}

// The health check costs the same on any cluster, so it finds a hung daemon between refreshes.
async function watchHealth() {
  for (;;) {
    await new Promise(resolve => setTimeout(resolve, SHORTEST_PERIOD / 2));
    if (!document.hidden) await get("healthz", HEALTH_TIMEOUT).catch(warn);
  }
}

// What floats at the top of the window must stay clear of the warnings.
new ResizeObserver(([{target}]) => {
  document.documentElement.style.setProperty("--warnings", `${target.offsetHeight}px`);
}).observe(document.getElementById("warnings"));

readNodes(document);
search();
document.addEventListener("visibilitychange", tick);
setInterval(tick, 250);
watchHealth();
