// Counts the devices in each state. A tile also narrows the list of devices to its state.
import { setView, word } from "./address.js";
import { el, reveal, update } from "./dom.js";
import { number } from "./format.js";
import { badge } from "./parts.js";
import { onRedraw } from "./redraw.js";
import { meanings } from "./state.js";
import { onStatus, status } from "./status.js";

function narrow(state) {
  setView({ state, page: "" });
  if (state) reveal(document.querySelector(".fleet").closest(".card"));
}

export function tiles(counts) {
  const tile = ([state, meaning]) =>
    el("button", {
      class: "tile", type: "button", value: state, "data-state": state, "aria-pressed": String(word("state") === state),
      click: () => narrow(word("state") === state ? "" : state),
    }, badge(state), el("span", { class: "figure" }, counts ? number(counts[state]) : "–"), el("small", null, meaning));
  return el("div", { class: "tiles", role: "group", "aria-label": "Devices by state" }, Object.entries(meanings).map(tile));
}

// fleetTiles counts the whole fleet.
export function fleetTiles(signal) {
  const node = el("div", { class: "from-status" }), draw = () => update(node, tiles(status?.devices));
  onStatus(signal, draw);
  onRedraw(signal, draw);
  return node;
}
