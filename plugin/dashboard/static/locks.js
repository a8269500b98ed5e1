// The held locks, and who waits for them. It takes no room while there are none.
import { searchBox, searched } from "./controls.js";
import { el } from "./dom.js";
import { list } from "./list.js";
import { card, empty, firstFew, id, quiet, table } from "./parts.js";
import { ago } from "./time.js";

const claimant = ({ owner, identity }) => [id(owner), identity !== "anonymous" && quiet(" ", id(identity))];

const line = (waiters) => (waiters.length ? firstFew(waiters, waiters.length, claimant) : quiet("Nobody"));

const columns = [
  { title: "Lock", class: "lead text", cell: (l) => id(l.name) },
  { title: "Holder", class: "text", cell: claimant },
  { title: "Held for", cell: (l) => ago(l.granted_at, "") },
  { title: "Token", class: "roomy", cell: (l) => l.token },
  { title: "Waiting", class: "text", cell: (l) => line(l.waiters) },
];

export function locks(signal) {
  const { node } = list(signal, {
    what: "the locks", page: "locks", limit: 10, loading: null,
    ask: () => ["locks", { prefix: searched("lock") }],
    draw: (held) => table(columns, held),
    nothing: () => searched("lock") && empty("No held lock has a name that starts so"),
    refused: { no_locks: () => null },
  });
  return el("div", { class: "locks optional" }, card("Locks", searchBox(signal, { name: "lock", label: "Lock name starts with", page: "locks" }), node));
}
