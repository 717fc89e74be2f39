// The Files tab.

import { call, pathRoute, request } from "./api.js";
import { action, byId, element, formatBytes } from "./page.js";

const HOME = "/home/user";
const MOST_ROWS = 1000;

let sandbox = null;
let folder = HOME;

export function openFiles(opened) {
  sandbox = opened;
  folder = HOME;
  byId("entries").replaceChildren();
}

// The blob's type keeps the browser from ever showing the file as a page of this origin.
async function download(entry) {
  const response = await request("GET", pathRoute(sandbox, "files", entry.path));
  const blob = new Blob([await response.blob()], { type: "application/octet-stream" });
  const href = URL.createObjectURL(blob);
  element("a", { href, download: entry.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function enter(path) {
  await showFolder(path);
  (byId("entries").querySelector("button") ?? byId("up")).focus();
}

function opener(entry) {
  if (entry.type === "directory") return () => enter(entry.path);
  if (entry.type === "symlink") return () => download(entry).catch(() => enter(entry.path));
  return () => download(entry);
}

function row(entry) {
  const isFolder = entry.type === "directory";
  const name = element(
    "button",
    { className: "link", onclick: action(opener(entry)), title: isFolder ? "Open" : "Download" },
    isFolder ? `${entry.name}/` : entry.name,
  );
  return element(
    "tr",
    {},
    element("td", {}, name),
    element("td", { className: "number quiet" }, isFolder ? "" : formatBytes(entry.size)),
    element("td", { className: "quiet" }, new Date(entry.modified_at).toLocaleString()),
  );
}

function foldersFirst(a, b) {
  return (b.type === "directory") - (a.type === "directory") || a.name.localeCompare(b.name);
}

function noteFor(count) {
  if (count > MOST_ROWS) return `The first ${MOST_ROWS} of ${count} entries.`;
  return count === 0 ? "This folder is empty." : "";
}

export async function showFolder(path = folder) {
  const asked = sandbox;
  const { entries } = await call("GET", pathRoute(asked, "entries", path));
  if (asked !== sandbox) return;
  byId("path").value = folder = path.startsWith("/") ? path : `${HOME}/${path}`;
  byId("entries").replaceChildren(...entries.sort(foldersFirst).slice(0, MOST_ROWS).map(row));
  byId("entries-note").textContent = noteFor(entries.length);
}

async function upload() {
  const files = [...byId("chosen").files];
  byId("chosen").value = "";
  const [into, within] = [sandbox, folder];
  for (const file of files) {
    await request("PUT", pathRoute(into, "files", `${within}/${file.name}`), { body: file });
  }
  await showFolder();
}

byId("location").addEventListener("submit", action(() => showFolder(byId("path").value || HOME)));
byId("up").addEventListener("click", action(() => showFolder(folder.replace(/\/[^/]*\/*$/, "") || "/")));
byId("upload").addEventListener("click", () => byId("chosen").click());
byId("chosen").addEventListener("change", action(upload));
