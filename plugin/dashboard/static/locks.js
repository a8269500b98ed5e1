// The held locks, and who waits for them. It takes no room while there are none.
import { get, poll } from "./api.js";
import { card, el, table, update } from "./dom.js";
import { ago, count, number, visible } from "./format.js";

const shown = 10; // locks
const named = 3; // waiters of each

const id = (text, title = text) => el("span", { class: "id", title: visible(title) }, visible(text));
const claimant = ({ owner, identity }) => id(owner, `${owner} (${identity})`);

function line(waiters) {
  if (waiters.length === 0) return el("span", { class: "quiet" }, "Nobody");
  return [
    waiters.length > 1 && el("span", { class: "flag" }, number(waiters.length)),
    waiters.slice(0, named).map((w, i) => [i > 0 && ", ", claimant(w)]),
    waiters.length > named && ", …",
  ];
}

const columns = [
  { title: "Lock", cell: (l) => id(l.name) },
  { title: "Holder", cell: (l) => [claimant(l), l.identity !== "anonymous" && el("span", { class: "quiet" }, " ", id(l.identity))] },
  { title: "Held for", class: "short wide", cell: (l) => ago(l.granted_at, "") },
  { title: "Token", class: "short roomy", cell: (l) => l.token },
  { title: "Waiting", cell: (l) => line(l.waiters) },
];

export function locks(signal) {
  const prefix = el("input", { type: "search", placeholder: "Name starts with", "aria-label": "Lock name starts with", input: () => refresh() });
  const list = el("div");
  const panel = card("Locks", prefix, list);
  panel.classList.add("locks");
  panel.hidden = true;

  const refresh = poll(signal, 2000, panel, async (signal) => {
    const { items, next } = await get("locks", { prefix: prefix.value, limit: shown }, signal).catch((error) => {
      if (error.code === "no_locks") return { items: [] };
      throw error;
    });
    panel.hidden = items.length === 0 && !prefix.value && document.activeElement !== prefix;
    if (panel.hidden) return update(list);
    const note = next ? `The first ${count(items.length, "lock")} by name. Type the start of a name to see others.`
      : items.length === 0 && (prefix.value ? "No held lock has a name that starts so." : "No lock is held.");
    update(list, items.length > 0 && table(columns, items), note && el("div", { class: "card-foot quiet" }, note));
  });
  return panel;
}
