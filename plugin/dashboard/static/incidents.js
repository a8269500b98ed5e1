// Lists incidents: the open ones in a banner, and all on a page. Those with the most
// devices missing come first.
import { href, view } from "./address.js";
import { timeRange } from "./controls.js";
import { el } from "./dom.js";
import { count, duration, number, visible } from "./format.js";
import { list } from "./list.js";
import { panel } from "./panel.js";
import { badge, card, deviceLink, empty, firstFew, quiet, sentence, table, titleWithin } from "./parts.js";
import { ago, time } from "./time.js";

const inFront = 3; // incidents

export const isOpen = (incident) => incident.missing_count > 0 && incident.closed_by === null;
export const incidentBadge = (incident) => (isOpen(incident) ? badge("offline", "Open") : badge("left", incident.closed_by === null ? "Over" : "Closed"));

const link = (incident, text, fate) => el("a", { href: href("incident", { id: incident.id, fate }) }, text);

function line(incident) {
  const device = (id) => [deviceLink(id), Object.hasOwn(incident.names ?? {}, id) && sentence(` (${visible(incident.names[id])})`)];
  return el("p", { class: "open" },
    el("strong", null, link(incident, sentence(incident.summary))), " ", quiet(time(incident.started_at), " · Missing: "),
    firstFew(incident.missing, incident.missing_count, device, (more) => link(incident, more, "missing")));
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
  { title: "Incident", class: "lead text", cell: (i) => link(i, sentence(i.summary)) },
  { title: "State", class: "bare", cell: incidentBadge },
  { title: "Missing", class: "figures", cell: (i) => number(i.missing_count) },
  { title: "Began", cell: (i) => time(i.started_at) },
  { title: "Lasted", cell: (i) => (isOpen(i) ? ago(i.started_at, " so far") : i.ended_at && duration(Date.parse(i.ended_at) - Date.parse(i.started_at))) },
];

export function incidentsPage(signal) {
  const { group } = view(), since = timeRange("since", ["24h", "7d", "30d"]);
  const incidents = (page, filter, nothing) => list(signal, {
    what: "the incidents", page, limit: 10, every: 10000, live: true,
    ask: () => ["incidents", { group, ...filter() }],
    cursor: (next) => next.split("-")[0], // without the first page's time, so that later pages stay current
    draw: (rows) => table(columns, rows),
    nothing,
  }).node;
  return [
    titleWithin("Incidents", group),
    card("Open, most missing first", null,
      incidents("open", () => ({ open: true }), () => empty("No incident is open", "An incident is many devices going silent for one cause."))),
    card("All", since.buttons(signal, "page"),
      incidents("page", () => ({ since: since.chosen() }), () => empty("None in this time"))),
  ];
}
