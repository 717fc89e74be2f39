// The Run tab.

import { events, request } from "./api.js";
import { clearOutput, showDisplay, showText } from "./output.js";
import { action, byId, formatBytes } from "./page.js";

let sandbox = null;
let running = null;

export function openRunner(opened, hasSessions) {
  running?.abort();
  setRunning(null);
  sandbox = opened;
  clearOutput();
  showOutcome("");
  const mode = byId("mode");
  mode.options[0].disabled = !hasSessions;
  mode.value = hasSessions ? "session" : "fresh";
  byId("code").placeholder = opened ? `Write some ${opened.language}` : "";
}

function setRunning(controller) {
  running = controller;
  byId("start").disabled = controller !== null;
  byId("stop").disabled = controller === null;
}

function showOutcome(text, failed = false) {
  Object.assign(byId("outcome"), { textContent: text, className: failed ? "bad" : "quiet" });
}

function showResult(result) {
  if (result.exception) showText("stderr", result.exception.traceback);
  const facts = [result.error ?? "Finished", `${Math.round(result.duration_ms)} ms`];
  if (result.peak_memory_bytes) facts.push(formatBytes(result.peak_memory_bytes));
  if (result.session_restarted) facts.push("variables were lost");
  showOutcome(facts.join(" · "), !result.success);
}

function program() {
  const text = byId("code").value;
  const mode = byId("mode").value;
  if (mode === "shell") return { command: text };
  return mode === "session" ? { code: text, session: "console" } : { code: text };
}

async function follow(response, signal) {
  for await (const [name, data] of events(response)) {
    signal.throwIfAborted();
    if (name === "stdout" || name === "stderr") showText(name, data.text);
    if (name === "display") showDisplay(data);
    if (name === "error") throw new Error(data.error);
    if (name === "result") return showResult(data);
  }
  throw new Error("The connection was cut before the program ended.");
}

async function run() {
  if (running) return;
  const controller = new AbortController();
  const { signal } = controller;
  setRunning(controller);
  clearOutput();
  showOutcome("Running…");
  try {
    const json = { sandbox_id: sandbox.sandbox_id, stream: true, ...program() };
    await follow(await request("POST", "execute", { json, signal }), signal);
  } catch (error) {
    if (running === controller) showOutcome(signal.aborted ? "Stopped" : error.message, true);
  } finally {
    if (running === controller) setRunning(null);
  }
}

byId("program").addEventListener("submit", action(run));
byId("stop").addEventListener("click", () => {
  running?.abort();
  byId("code").focus();
});
byId("code").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  byId("program").requestSubmit();
});
