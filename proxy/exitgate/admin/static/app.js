// Keeps the filters in the address, polls the server, and handles the keyboard and the token.

import { byId, el } from "./dom.js";
import { drawDetail, drawOverview, drawStore } from "./panels.js";

const POLL_MS = 2000;
const FILTERS = ["search", "client", "decision", "code"];
const form = byId("filters");
let live = true;
let opened = null;

const filters = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function change(changes, { replace = false } = {}) {
  const wanted = Object.entries({ ...filters(), ...changes }).filter(([, value]) => value);
  history[replace ? "replaceState" : "pushState"](null, "", `#${new URLSearchParams(wanted)}`);
  show();
}

const actions = {
  filter: change,
  async open(id) {
    const detail = await ask("request", { id });
    if (!detail) return;
    opened = id;
    drawDetail(detail, id);
    byId("detail").showModal();
  },
};

/** Return the server's JSON, or null once the page says what went wrong. */
async function ask(route, query) {
  const token = sessionStorage.getItem("token");
  try {
    // A header carries bytes, and the server compares them as UTF-8.
    const bytes = String.fromCharCode(...new TextEncoder().encode(token));
    const response = await fetch(`/ui/${route}?${new URLSearchParams(query)}`, {
      headers: token ? { Authorization: `Bearer ${bytes}` } : {},
      signal: AbortSignal.timeout(15000),
    });
    if (response.ok) {
      warn("");
      return await response.json();
    }
    if (response.status !== 401) warn(await response.text());
    else if (token === sessionStorage.getItem("token")) askForToken(token);
  } catch {
    warn("The gate does not answer. What you see may be out of date.");
  }
  return null;
}

function warn(message) {
  byId("alert").hidden = !message;
  byId("alert").textContent = message;
}

function askForToken(refused) {
  if (refused) byId("login-hint").textContent = "That is not the token. Try again.";
  if (!byId("login").open) byId("login").showModal();
}

/** Wrap a route so that an answer to older filters never overwrites a newer one. */
function poller(route, draw) {
  let latest = 0;
  return async () => {
    const turn = ++latest;
    const data = await ask(route, filters());
    if (data && turn === latest) draw(data);
  };
}

const pollOverview = poller("overview", (data) => {
  for (const [name, values] of Object.entries(data.choices)) offer(name, values);
  drawOverview(data, filters(), actions);
});
const pollStore = poller("store", (data) => drawStore(data, actions));

/** Add to a menu without rebuilding it, which would close it under the pointer. */
function offer(name, values) {
  const menu = form.elements[name];
  for (const value of values) {
    const options = [...menu.options].slice(1);
    if (options.some((option) => option.value === value)) continue;
    menu.add(el("option", { value }, value), options.find((option) => option.value > value));
  }
}

function show() {
  const current = filters();
  for (const name of ["client", "code"]) if (current[name]) offer(name, [current[name]]);
  for (const name of FILTERS) form.elements[name].value = current[name] ?? "";
  form.elements.range.value = current.range ?? "900";
  byId("clear").hidden = !FILTERS.some((name) => current[name]);
  pollOverview();
  pollStore();
}

async function keepPolling(poll) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (live && !document.hidden && !byId("login").open) await poll();
  }
}

function toggleLive() {
  live = !live;
  byId("live").textContent = live ? "Live" : "Paused";
  byId("live").classList.toggle("paused", !live);
  if (live) show();
}

function moveRow(step) {
  const rows = [...byId("requests").querySelectorAll("button")];
  rows[Math.max(0, rows.indexOf(document.activeElement) + step)]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, dialog")) return;
  const keys = { "/": () => form.elements.search.focus(), p: toggleLive, j: () => moveRow(1), k: () => moveRow(-1) };
  if (byId("requests").contains(event.target)) Object.assign(keys, { ArrowDown: keys.j, ArrowUp: keys.k });
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
});

form.addEventListener("input", ({ target }) =>
  change({ [target.name]: target.value }, { replace: target.name === "search" }),
);
form.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => change(Object.fromEntries(FILTERS.map((name) => [name, ""]))));
byId("live").addEventListener("click", toggleLive);
byId("close").addEventListener("click", () => byId("detail").close());
// The row may have been drawn again meanwhile, so the browser cannot return focus to it by itself.
byId("detail").addEventListener("close", () => document.querySelector(`[data-key="${CSS.escape(opened)}"]`)?.focus());
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.elements.token.value.trim());
  event.target.reset();
  byId("login").close();
  show();
});
window.addEventListener("popstate", show);

show();
keepPolling(pollOverview);
keepPolling(pollStore);
