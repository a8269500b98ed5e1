// Controls that keep their value in the address. A new value turns the list that
// they narrow back to its first page, which is the parameter named by page.
import { setView, view, word } from "./address.js";
import { el } from "./dom.js";
import { onRedraw } from "./redraw.js";

export function searchBox(signal, { name, label, page, id }) {
  let typing;
  const commit = () => {
    clearTimeout(typing);
    if (!signal.aborted && box.value !== (view()[name] ?? "")) setView({ [name]: box.value, [page]: "" });
  };
  const input = () => {
    clearTimeout(typing);
    typing = setTimeout(commit, 120);
  };
  const box = el("input", {
    id, type: "search", placeholder: label, "aria-label": label, value: view()[name],
    autocomplete: "off", autocapitalize: "off", spellcheck: "false", input, change: commit,
  });
  return box;
}

// searched returns what is in a search box. Spaces around it come from pasting and
// from phones' keyboards, unless there is nothing else.
export const searched = (name) => view()[name]?.trim() || view()[name] || "";

// toggle is a button that is pressed while pressed() holds, and makes the change that change() returns.
export function toggle(signal, label, pressed, change) {
  const button = el("button", { type: "button", click: () => setView(change()) }, label);
  onRedraw(signal, () => button.setAttribute("aria-pressed", pressed()));
  return button;
}

// choices is a button for each of options, which maps values to labels.
export const choices = (signal, { name, label, page, options, chosen }) =>
  el("div", { class: "choices", role: "group", "aria-label": label },
    Object.entries(options).map(([value, text]) => toggle(signal, text, () => chosen() === value, () => ({ [name]: value, ...(page && { [page]: "" }) }))));

const ranges = { "1h": "1 hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days" };

// timeRange is a choice among some of the ranges. It is the first, unless the address names another.
export function timeRange(name, offered) {
  const chosen = () => (offered.includes(word(name)) ? word(name) : offered[0]);
  const options = Object.fromEntries(offered.map((range) => [range, ranges[range]]));
  return { chosen, buttons: (signal, page) => choices(signal, { name, label: "Range", page, options, chosen }) };
}
