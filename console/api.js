// The REST API, with the key that the server may ask for.

import { ask, byId } from "./page.js";

const KEY = "sandboxed.key";
let signingIn = null;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

async function askForKey() {
  byId("refusal").textContent = hasKey() ? "That key was refused." : "";
  await ask(byId("sign-in"));
  const key = byId("key");
  if (key.checkValidity()) sessionStorage.setItem(KEY, key.value.trim());
  key.value = "";
  signingIn = null;
}

// Resolves to a successful response, or throws the server's own sentence.
export async function request(method, route, { json, body, signal } = {}) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const response = await fetch(`/api/v1/${route}`, {
      method,
      signal,
      body: json ? JSON.stringify(json) : body,
      headers: key ? { Authorization: `Bearer ${key}` } : {},
    });
    if (response.ok) return response;
    if (response.status !== 401) {
      const failure = await response.json().catch(() => ({}));
      throw new Error(failure.error ?? `The server answered ${response.status}.`);
    }
    if (key === sessionStorage.getItem(KEY)) await (signingIn ??= askForKey());
  }
}

export const call = async (...parameters) => (await request(...parameters)).json();

export const pathRoute = (sandbox, kind, path) =>
  `sandboxes/${sandbox.sandbox_id}/${kind}?path=${encodeURIComponent(path)}`;

// Yields the server-sent events of a response as [name, data].
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let name = "";
  let unfinished = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("event:")) name = line.slice("event:".length).trim();
      if (line.startsWith("data:")) yield [name, JSON.parse(line.slice("data:".length))];
    }
  }
}
