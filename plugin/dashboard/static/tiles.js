// Counts the devices in each state. A tile also narrows the table to its state.
import { el, update } from "./dom.js";
import { filter, onFilter, setFilter } from "./filter.js";
import { badge, number } from "./format.js";
import { onStatus } from "./status.js";

const meanings = {
  online: "connected and heard",
  stale: "connected, but no data",
  sleeping: "away, and due back",
  overdue: "did not wake",
  offline: "not connected",
  never_seen: "only in the inventory",
};

export function tiles(signal) {
  const all = Object.entries(meanings).map(([state, meaning]) => {
    const figure = el("span", { class: "figure" }, "–");
    const click = () => setFilter({ state: filter().state === state ? "" : state });
    const tile = el("button", { class: "tile", type: "button", "data-state": state, click }, badge(state), figure, el("small", null, meaning));
    const mark = () => tile.setAttribute("aria-pressed", filter().state === state);
    mark();
    onFilter(signal, mark);
    onStatus(signal, ({ devices }) => update(figure, devices ? number(devices[state]) : "–"));
    return tile;
  });
  return el("div", { class: "tiles", role: "group", "aria-label": "Devices by state" }, all);
}
