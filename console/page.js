// Small helpers for the page. Text only ever enters it as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function showProblem(text) {
  byId("problem-text").textContent = text;
  byId("problem").hidden = !text;
}

// Makes an event handler that shows its failure on the page.
export function action(handler) {
  return async (event) => {
    event?.preventDefault();
    showProblem("");
    try {
      await handler(event);
    } catch (error) {
      showProblem(error.message);
    }
  };
}

// Resolves to the value of the button that closed the dialog.
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true });
  });
}

export function formatBytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${Number((count / 1024 ** power).toFixed(1))} ${units[power]}`;
}

export function formatSpan(totalSeconds) {
  const seconds = Math.max(Math.floor(totalSeconds), 0);
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  if (minutes === 0) return `${seconds} s`;
  return seconds % 60 ? `${minutes} min ${seconds % 60} s` : `${minutes} min`;
}
