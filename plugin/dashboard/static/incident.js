// The page of one incident: what happened, and what became of each device.
import { closeIncident } from "./actions.js";
import { view, word } from "./address.js";
import { choices } from "./controls.js";
import { el } from "./dom.js";
import { number, visible } from "./format.js";
import { incidentBadge, isOpen } from "./incidents.js";
import { list } from "./list.js";
import { panel } from "./panel.js";
import { badge, card, empty, facts, groupLink, namedDevice, sentence, table, title } from "./parts.js";
import { time } from "./time.js";

const fates = { missing: "Missing", returned: "Returned", forgotten: "Forgotten" };
const tones = { missing: "offline", returned: "online", forgotten: "left" };

const columns = [
  { title: "Device", class: "lead text", cell: namedDevice },
  { title: "State", class: "bare", cell: (d) => badge(tones[d.fate], fates[d.fate]) },
  { title: "Went silent", cell: (d) => time(d.last_seen_at) },
  { title: "Until", cell: (d) => d.fate_at && time(d.fate_at) },
];

const summary = (incident) =>
  card(sentence(incident.summary), [incidentBadge(incident), isOpen(incident) && closeIncident(incident)],
    facts([
      incident.kind === "group" ? ["Group", groupLink(incident.place)] : [incident.kind === "address" ? "Address" : "Broker", visible(incident.place)],
      ["Began", time(incident.started_at)],
      ["Ended", incident.ended_at && time(incident.ended_at)],
      ["Closed by", visible(incident.closed_by)],
      ["Missing", number(incident.missing_count)],
      ["Returned", number(incident.returned)],
      ["Forgotten", incident.forgotten > 0 && number(incident.forgotten)],
    ]));

export function incidentPage(signal) {
  const { id } = view(), chosen = () => word("fate");
  const about = panel(signal, {
    what: "the incident", every: 5000, live: true, ask: () => ["incident", { id }], draw: summary,
    refused: { unknown_incident: () => el("div", { class: "card" }, empty("Not a known incident", "It may be older than the audit keeps.")) },
  });
  const devices = list(signal, {
    what: "its devices", every: 5000, live: true,
    ask: () => ["incident-devices", { id, fate: chosen() }],
    draw: (rows) => table(columns, rows),
    nothing: () => empty("None"),
    refused: { unknown_incident: () => null },
  });
  const fate = choices(signal, { name: "fate", label: "Which devices", page: "page", options: { "": "All", ...fates }, chosen });
  return [
    el("a", { class: "back", href: "#/incidents" }, "← All incidents"), title("Incident"), about.node,
    el("div", { class: "optional struck" }, card("Devices", fate, devices.node)),
  ];
}
