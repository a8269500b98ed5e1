// The first page: the whole fleet, or one group of it.
import { mute } from "./actions.js";
import { flag, href, view } from "./address.js";
import { chart } from "./chart.js";
import { devices } from "./devices.js";
import { el } from "./dom.js";
import { visible } from "./format.js";
import { banner } from "./incidents.js";
import { locks } from "./locks.js";
import { panel } from "./panel.js";
import { title } from "./parts.js";
import { sites } from "./sites.js";
import { fleetTiles, tiles } from "./tiles.js";

export function fleetPage(signal) {
  const { group } = view();
  if (group || flag("ungrouped")) return groupPage(signal, group || null);
  return [el("h1", { class: "unseen" }, "Fleet"), banner(signal), fleetTiles(signal), sites(signal), devices(signal), chart(signal), locks(signal)];
}

// groupPage is given null for the devices that are in no group.
function groupPage(signal, group) {
  const counts = panel(signal, {
    what: "the counts", every: 10000, live: true, loading: tiles(),
    ask: () => ["groups", {}],
    draw: ({ items }) => tiles(items.find((g) => g.group_name === group)),
  });
  const more = (to, label) => el("a", { href: href(to, { group }) }, label);
  return [
    el("a", { class: "back", href: "#/" }, "← All sites"),
    group
      ? title(visible(group), el("div", { class: "tools" },
        more("incidents", "Incidents"), more("alerts", "Alerts"), more("advice", "Advice"), more("report", "Report"), mute({ group_name: group })))
      : title("In no group"),
    group && banner(signal, group),
    counts.node,
    devices(signal, group ? { group } : { ungrouped: true }),
  ];
}
