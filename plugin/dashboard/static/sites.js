// Each group with its counts and its worst state, most problems first.
import { href } from "./address.js";
import { searchBox, searched } from "./controls.js";
import { el, svg } from "./dom.js";
import { count, number, visible, words } from "./format.js";
import { list } from "./list.js";
import { badge, card, empty, joined } from "./parts.js";
import { meanings } from "./state.js";

// A device that is online or asleep is a problem if it flaps or shares its id.
function worst({ worst_state: state }) {
  if (!state) return badge("online", "No problems");
  return ["online", "sleeping"].includes(state) ? badge("stale", "Unsteady") : badge(state);
}

function bar(group, states) {
  const part = (state) => Math.max(group[state], group.devices / 50); // so that one among thousands shows
  const tone = (state) => (state === "offline" && group.worst_state !== "offline" ? "left" : state);
  let x = 0;
  const rects = states.map((s) => svg("rect", { class: tone(s), x: (x += part(s)) - part(s), width: part(s), height: 1 }));
  return svg("svg", { class: "bar", viewBox: `0 0 ${x} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, rects);
}

function site(group) {
  const states = Object.keys(meanings).filter((s) => group[s] > 0), name = group.group_name;
  return el("li", null,
    el("a", { class: "site", href: href("", name ? { group: name } : { ungrouped: true }) },
      el("span", { class: "site-head" }, el("strong", null, name ? visible(name) : el("em", null, "In no group")), worst(group)),
      bar(group, states),
      el("span", null, count(group.devices, "device"), group.problems > 0 && `, ${count(group.problems, "problem")}`),
      el("small", null, joined(states.map((s) => `${number(group[s])}\u00a0${words(s).toLowerCase()}`), " · "))));
}

// sites takes no room in a fleet without groups.
export function sites(signal) {
  const { node } = list(signal, {
    what: "the sites", page: "sites", limit: 8, every: 10000, live: true,
    ask: () => ["groups", {}],
    select: (groups) => (groups.some((g) => g.group_name) ? groups : [])
      .filter((g) => (g.group_name ?? "").toLowerCase().includes(searched("site").toLowerCase())),
    draw: (groups) => el("ul", { class: "site-grid" }, groups.map(site)),
    nothing: ({ items }) => items.some((g) => g.group_name) && empty("No site matches"),
  });
  return el("div", { class: "sites optional" }, card("Sites", searchBox(signal, { name: "site", label: "Search sites", page: "sites" }), node));
}
