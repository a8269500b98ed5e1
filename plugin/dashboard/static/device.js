// The page of one device: why it is as it is, and its history.
import { forget, kick, mute } from "./actions.js";
import { view } from "./address.js";
import { alertList } from "./alerts.js";
import { timeRange } from "./controls.js";
import { deviceList } from "./devices.js";
import { el } from "./dom.js";
import { duration, number, percent, visible } from "./format.js";
import { list } from "./list.js";
import { muteTable } from "./mutes.js";
import { panel } from "./panel.js";
import { badge, card, deviceLink, didYouMean, empty, facts, groupLink, id, sentence, table, title } from "./parts.js";
import { brokerColumn, endedBy, flags, isConnected, lastHeard, stateBadge } from "./state.js";
import { status } from "./status.js";
import { legend, strip } from "./strip.js";
import { ago, clock, time, zone } from "./time.js";

// A gateway's child has no session of its own to end.
const actions = (device) => [
  mute({ client_id: device.client_id }),
  isConnected(device) ? !device.gateway && kick(device) : device.state !== "never_seen" && forget(device),
];

// story has no device for a client that was only ever refused.
const story = ({ device, sentences, mutes }) =>
  card(["Why ", device && el("span", { class: "state" }, stateBadge(device), " ", flags(device))], device && actions(device),
    el("div", { class: "card-body why" }, sentences.map((s) => el("p", null, sentence(s)))),
    device && facts([
      ["Name", visible(device.name)],
      ["Last heard", lastHeard(device)],
      ["Broker", status.shared && visible(device.node)],
      ["Gateway", device.gateway && deviceLink(device.gateway)],
      ["Address", visible(device.remote_addr)],
      ["Group", groupLink(device.group_name)],
      ["User name", visible(device.username)],
      ...Object.entries(device.labels ?? {}).map((label) => label.map(visible)),
    ]),
    mutes?.length > 0 && muteTable(mutes));

const unknown = (error) =>
  el("div", { class: "card" }, empty("Not a known device", didYouMean(error.near, deviceLink) || "No client has connected with this id."));

const range = timeRange("range", ["24h", "7d", "30d"]);

function timeline({ items: [line] }) {
  if (!line?.spans.length) return null;
  const [from, to] = [line.spans[0].since_at, line.spans.at(-1).until_at].map(Date.parse);
  const tick = (share) => el("span", null, clock(from + share * (to - from))[range.chosen() === "24h" ? "minute" : "date"]);
  return el("div", { class: "card-body day" },
    strip(line.spans), el("div", { class: "axis", "aria-hidden": "true" }, [0, 0.25, 0.5, 0.75].map(tick), el("span", null, "now")), legend());
}

const uptime = (u) => facts([
  ["Uptime", percent(u.share)],
  ["Outages", number(u.outages)],
  ["Longest outage", u.outages && duration(u.longest_outage_ms)],
  ["Uncertain downtime", u.uncertain_ms && duration(u.uncertain_ms)],
  ["Broker downtime", u.broker_down_ms && duration(u.broker_down_ms)],
  ["Muted", u.muted_ms && duration(u.muted_ms)],
  ["Nothing is kept before", u.pruned_before && time(u.pruned_before)],
]);

const sessionColumns = () => [
  { title: "Connected", class: "lead", cell: (s) => time(s.connected_at) },
  { title: "Lasted", cell: (s) => (s.end_reason ? duration(s.duration_ms) : ago(s.connected_at, " so far")) },
  { title: "Ended by", class: "bare", cell: (s) => (s.end_reason ? endedBy(s.end_reason) : badge("online", "Still open")) },
  brokerColumn(),
  { title: "Address", class: "text", cell: (s) => visible(s.remote_addr) },
  { title: "Keepalive", class: "roomy", cell: (s) => (s.keepalive_s ? `${number(s.keepalive_s)} s` : "None") },
  { title: "Limit", class: "roomy", cell: (s) => (s.timeout_ms ? duration(s.timeout_ms) : "None") },
  { title: "MQTT", class: "roomy", cell: (s) => s.protocol },
];

// details returns the panels for a known device.
function details(signal, client_id) {
  const over = (route, what, draw) =>
    panel(signal, { what, every: 10000, live: true, ask: () => [route, { client_id, since: range.chosen() }], draw, refused: { unknown_device: () => null } }).node;
  const sessions = list(signal, {
    what: "its sessions", page: "sessions", limit: 10, live: true, every: 5000,
    ask: () => ["sessions", { client_id }],
    draw: (rows) => table(sessionColumns(), rows),
    nothing: () => empty("No sessions", "It has had none, or they are older than the audit keeps."),
  });
  const optional = (heading, node) => el("div", { class: "optional" }, card(heading, null, node));
  return [
    card("History", range.buttons(signal),
      over("timelines", "its history", timeline), over("uptime", "its uptime", uptime)),
    optional("Children", deviceList(signal, { filter: () => ({ gateway: client_id }), nothing: () => null, loading: null })),
    optional("Alerts", alertList(signal, { page: "alerts", limit: 5, filter: () => ({ client_id }), nothing: () => null, loading: null })),
    el("div", { class: "sessions" }, card("Sessions", null, sessions.node)),
  ];
}

export function devicePage(signal) {
  const asked = view().id ?? "", rest = el("div", { class: "stack" });
  // The address may have a name, so the rest waits for the answer to give the id.
  function answered({ device }) {
    if (device && !rest.hasChildNodes()) rest.append(...details(signal, device.client_id));
  }
  const why = panel(signal, {
    what: "its state", live: true, ask: () => ["why", { client_id: asked, tz: zone() }], draw: story, answered, refused: { unknown_device: unknown },
  });
  return [el("a", { class: "back", href: "#/" }, "← All devices"), title(id(asked)), why.node, rest];
}
