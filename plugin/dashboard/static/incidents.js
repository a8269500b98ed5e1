// Lists incidents: the open ones in a banner, and all on a page. Those with the most
// devices missing come first.
import { href, view, word } from "./address.js";
import { choices } from "./controls.js";
import { el } from "./dom.js";
import { count, duration, number, visible } from "./format.js";
import { list } from "./list.js";
import { panel } from "./panel.js";
import { badge, card, deviceLink, empty, joined, quiet, table, titleWithin } from "./parts.js";
import { ago, time } from "./time.js";

const inFront = 3; // incidents
const named = 3; // missing devices of each

export const isOpen = (incident) => incident.missing_count > 0 && incident.closed_by === null;
export const incidentBadge = (incident) => (isOpen(incident) ? badge("offline", "Open") : badge("left", incident.closed_by === null ? "Over" : "Closed"));

const link = (incident, text, fate) => el("a", { href: href("incident", { id: incident.id, fate }) }, text);

function line(incident) {
  const shown = incident.missing.slice(0, named), more = incident.missing_count - shown.length;
  const device = (id) => [deviceLink(id), Object.hasOwn(incident.names ?? {}, id) && ` (${visible(incident.names[id])})`];
  return el("p", { class: "open" },
    el("strong", null, link(incident, incident.summary)), " ", quiet(time(incident.started_at), " · Missing: "),
    joined(shown.map(device)),
    more > 0 && [shown.length > 0 && " and ", link(incident, `${number(more)} more`, "missing")]);
}

// banner takes no room while no incident is open.
export function banner(signal, group) {
  function draw({ items, next }) {
    const rest = items.length - inFront;
    return items.length > 0 && el("section", { class: "incidents", "aria-label": "Open incidents" },
      items.slice(0, inFront).map(line),
      rest > 0 && el("p", null, el("a", { href: href("incidents", { group }) }, next && "Over ", count(rest, "other open incident"))));
  }
  const ask = () => ["incidents", { group, open: true, limit: inFront + 20 }];
  return el("div", { class: "optional", "aria-live": "polite" }, panel(signal, { what: "the incidents", every: 10000, live: true, loading: null, ask, draw }).node);
}

const columns = [
  { title: "Incident", class: "lead text", cell: (i) => link(i, i.summary) },
  { title: "State", class: "bare", cell: incidentBadge },
  { title: "Missing", class: "figures", cell: (i) => number(i.missing_count) },
  { title: "Began", cell: (i) => time(i.started_at) },
  { title: "Lasted", cell: (i) => (isOpen(i) ? ago(i.started_at, " so far") : i.ended_at && duration(Date.parse(i.ended_at) - Date.parse(i.started_at))) },
];

const ranges = { "24h": "24 hours", "7d": "7 days", "30d": "30 days" };

export function incidentsPage(signal) {
  const { group } = view(), chosen = () => word("since") || "24h";
  const incidents = (page, filter, nothing) => list(signal, {
    what: "the incidents", page, limit: 10, every: 10000, live: true,
    ask: () => ["incidents", { group, ...filter() }],
    draw: (rows) => table(columns, rows),
    nothing,
  }).node;
  return [
    titleWithin("Incidents", group),
    card("Open, most missing first", null,
      incidents("open", () => ({ open: true }), () => empty("No incident is open", "An incident is many devices going silent for one cause."))),
    card("All", choices(signal, { name: "since", label: "Range", page: "page", options: ranges, chosen }),
      incidents("page", () => ({ since: chosen() }), () => empty("None in this time"))),
  ];
}
