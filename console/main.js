// The list of sandboxes, and the one that is open.

import { call } from "./api.js";
import "./connect.js";
import { openFiles, showFolder } from "./files.js";
import { action, ask, byId, element, formatBytes, formatSpan, showProblem } from "./page.js";
import { openRunner } from "./run.js";

const REFRESH_MS = 2000;
const MOST_LISTED = 1000;

const tabs = [byId("run-tab"), byId("files-tab")];
const rows = new Map(); // By id. Rows are updated in place, so that the focus stays where it is.
let runtimes = [];
let current = null;
let changes = 0; // A list that was asked for before our own last change is stale.

const titleOf = (sandbox) => sandbox.name || sandbox.sandbox_id;
const timeLeft = (sandbox) => formatSpan((Date.parse(sandbox.expires_at) - Date.now()) / 1000);
const memoryOf = (sandbox) => formatBytes(sandbox.limits.memory_mb * 2 ** 20);

function fact(name, value, enforced = true) {
  const warning = enforced ? "" : element("span", { className: "bad" }, " (not enforced)");
  return element("div", {}, element("dt", {}, name), element("dd", {}, String(value), warning));
}

function showFacts(sandbox) {
  const { limits, enforced, network } = sandbox;
  byId("facts").replaceChildren(
    fact("Language", sandbox.language),
    fact("Memory", memoryOf(sandbox), enforced.memory),
    fact("CPUs", limits.cpus, enforced.cpus),
    fact("Processes", limits.processes, enforced.processes),
    fact("Disk", formatBytes(limits.disk_mb * 2 ** 20), enforced.disk),
    fact("Network", network.allow?.join(", ") ?? "none", enforced.network),
    fact("Time left", timeLeft(sandbox)),
    fact("Idle timeout", formatSpan(sandbox.idle_timeout_seconds)),
  );
}

function selectTab(selected) {
  for (const tab of tabs) {
    tab.ariaSelected = tab === selected;
    tab.tabIndex = tab === selected ? 0 : -1;
    byId(tab.getAttribute("aria-controls")).hidden = tab !== selected;
  }
  return selected === byId("files-tab") ? showFolder() : null;
}

function open(sandbox) {
  current = sandbox;
  byId("welcome").hidden = sandbox !== null;
  byId("sandbox").hidden = sandbox === null;
  for (const [id, row] of rows) row.firstChild.ariaCurrent = id === sandbox?.sandbox_id;
  openRunner(sandbox, runtimes.some(({ name, sessions }) => sessions && name === sandbox?.language));
  openFiles(sandbox);
  selectTab(tabs[0]);
  if (!sandbox) return;
  byId("title").textContent = titleOf(sandbox);
  byId("identity").textContent = `${sandbox.namespace}/${sandbox.sandbox_id}`;
  showFacts(sandbox);
  byId("code").focus();
}

function showRow(sandbox) {
  const id = sandbox.sandbox_id;
  if (!rows.has(id)) {
    const lines = [element("strong", {}, titleOf(sandbox)), element("span", { className: "quiet" })];
    rows.set(id, element("li", {}, element("button", {}, ...lines)));
    byId("sandboxes").append(rows.get(id));
  }
  const button = rows.get(id).firstChild;
  const state = sandbox.status === "starting" ? "starting" : `${timeLeft(sandbox)} left`;
  button.lastChild.textContent = `${sandbox.language} · ${memoryOf(sandbox)} · ${state}`;
  button.onclick = action(() => open(sandbox));
  if (id === current?.sandbox_id) showFacts(sandbox);
}

function dropRow(id) {
  rows.get(id)?.remove();
  rows.delete(id);
}

async function refresh() {
  const askedAt = changes;
  const { sandboxes, next_cursor: more } = await call("GET", `sandboxes?limit=${MOST_LISTED}`);
  if (askedAt !== changes) return;

  const live = new Set(sandboxes.map((sandbox) => sandbox.sandbox_id));
  [...rows.keys()].filter((id) => !live.has(id)).forEach(dropRow);
  sandboxes.forEach(showRow);
  byId("count").textContent = `${sandboxes.length}${more ? "+" : ""}`;
  if (current && !live.has(current.sandbox_id) && !more) {
    showProblem(`${titleOf(current)} has ended.`);
    open(null);
  }
}

async function create() {
  const json = { language: byId("language").value, name: byId("name").value || null, wait_seconds: 2 };
  const sandbox = await call("POST", "sandboxes", { json });
  changes++;
  byId("name").value = "";
  showRow(sandbox);
  open(sandbox);
  await refresh();
}

async function destroy() {
  const sandbox = current;
  byId("confirm-title").textContent = `Destroy ${titleOf(sandbox)}?`;
  if ((await ask(byId("confirm"))) !== "destroy") return;
  open(null);
  byId("language").focus();
  await call("DELETE", `sandboxes/${sandbox.sandbox_id}`);
  changes++;
  await refresh();
}

async function loadRuntimes() {
  ({ runtimes } = await call("GET", "runtimes"));
  const options = runtimes.map(({ name, available }) =>
    element("option", { disabled: !available, selected: available && name === "python" }, name),
  );
  byId("language").replaceChildren(...options);
}

async function keepFresh() {
  try {
    if (runtimes.length === 0) await loadRuntimes();
    if (!document.hidden) await refresh();
    const health = await (await fetch("/health")).json();
    byId("health").textContent = `${health.version} · ${health.backend} backend`;
  } catch (error) {
    byId("health").replaceChildren(element("span", { className: "bad" }, `No answer: ${error.message}`));
  }
  setTimeout(keepFresh, REFRESH_MS);
}

for (const [index, tab] of tabs.entries()) {
  tab.addEventListener("click", action(() => selectTab(tab)));
  tab.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const next = tabs.at((index + step) % tabs.length);
    next.focus();
    next.click();
  });
}
byId("create").addEventListener("submit", action(create));
byId("destroy").addEventListener("click", action(destroy));
byId("dismiss").addEventListener("click", () => showProblem(""));
keepFresh();
