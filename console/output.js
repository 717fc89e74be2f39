// What a program printed and displayed. All of it is untrusted.

import { byId, element } from "./page.js";

const MOST_ITEMS = 1000;
const MOST_CHARACTERS = 200_000;
const ROW_HEIGHT = 27;
const FRAME_STYLE = `
  :root { color-scheme: light dark; }
  body { margin: 0; font: 13px/20px system-ui, sans-serif; }
  table { border: 0; border-collapse: collapse; font-variant-numeric: tabular-nums; }
  th, td { padding: 3px 12px; border: 0; border-bottom: 1px solid #8884; text-align: right; }`;

const output = byId("output");
let characters = 0;

export function clearOutput() {
  output.replaceChildren();
  characters = 0;
}

function dropOldest() {
  const items = output.getElementsByClassName("item");
  if (items.length <= MOST_ITEMS && characters <= MOST_CHARACTERS) return;
  if (!byId("dropped")) {
    output.prepend(element("div", { id: "dropped", className: "quiet" }, "Earlier output was dropped."));
  }
  while (items.length > MOST_ITEMS || characters > MOST_CHARACTERS) {
    const oldest = items[0];
    const excess = characters - MOST_CHARACTERS;
    if (excess > 0 && excess < oldest.textContent.length) {
      oldest.firstChild.deleteData(0, excess);
      characters -= excess;
    } else {
      characters -= oldest.textContent.length;
      oldest.remove();
    }
  }
}

// Follows the end of the output, unless the reader has scrolled away from it.
let scrollIsDue = false;
function grow(change) {
  if (!scrollIsDue && output.scrollHeight - output.scrollTop - output.clientHeight < 40) {
    requestAnimationFrame(() => {
      output.scrollTop = output.scrollHeight;
      scrollIsDue = false;
    });
    scrollIsDue = true;
  }
  change();
  dropOldest();
}

export function showText(kind, text) {
  const className = kind === "stderr" ? "item stderr bad" : `item ${kind}`;
  const last = output.lastElementChild;
  characters += text.length;
  if (kind !== "value" && last?.className === className) grow(() => last.firstChild.appendData(text));
  else grow(() => output.append(element("pre", { className }, new Text(text))));
}

// An empty `sandbox` attribute gives the frame no scripts, no forms and an origin of its own. That
// also hides its height from us, which is therefore guessed from a table's rows.
function framed(html) {
  const frame = element("iframe", { title: "HTML from the sandbox" });
  frame.setAttribute("sandbox", "");
  frame.srcdoc = `<!doctype html><style>${FRAME_STYLE}</style>${html}`;
  const holder = element("div", { className: "item frame" }, frame);
  const rows = html.match(/<tr[\s>]/gi)?.length ?? 5;
  holder.style.height = `${Math.min(rows, 15) * ROW_HEIGHT + 12}px`;
  return holder;
}

// As an image, SVG runs no script and loads nothing.
function image(bundle) {
  const type = ["image/png", "image/jpeg", "image/gif"].find((name) => bundle[name]);
  const svg = bundle["image/svg+xml"];
  if (!type && !svg) return null;
  const src = type
    ? `data:${type};base64,${bundle[type]}`
    : `data:image/svg+xml,${encodeURIComponent(svg)}`;
  return element("img", { className: "item", src, alt: String(bundle["text/plain"] ?? "A figure") });
}

export function showDisplay(bundle) {
  const html = bundle["text/html"];
  const item = image(bundle) ?? (typeof html === "string" ? framed(html) : null);
  if (item) grow(() => output.append(item));
  else showText("value", String(bundle["text/plain"] ?? JSON.stringify(bundle)));
}
