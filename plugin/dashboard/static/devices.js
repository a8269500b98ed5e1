// Lists devices, problems first. The broker searches and pages, so the page does
// the same work whatever the size of the fleet.
import { flag, setView, word } from "./address.js";
import { searchBox, searched, toggle } from "./controls.js";
import { el, update } from "./dom.js";
import { words } from "./format.js";
import { list } from "./list.js";
import { panel } from "./panel.js";
import { card, deviceLink, empty, groupLink, namedDevice, table, tag } from "./parts.js";
import { onRedraw } from "./redraw.js";
import { brokerColumn, cause, flags, lastHeard, stateBadge } from "./state.js";
import { status } from "./status.js";
import { legend, strip } from "./strip.js";
import { ago } from "./time.js";

const longestID = 300; // that is given a strip, so that a page of them fits in a URL

// deviceList lists the devices that meet filter(). Their strips, and whether they are
// muted, are asked for apart, so that the list does without them if it must.
export function deviceList(signal, { filter, ...options }) {
  let shown = [], lines = new Map();

  const history = panel(signal, {
    what: "the last 24 hours", every: 10000, live: true, loading: legend(),
    ask: () => (shown.length ? ["timelines", { client_id: shown }] : null),
    draw: legend,
    answered({ items }) {
      lines = new Map(items.map((line) => [line.client_id, line]));
      rows.sync();
    },
  });

  const columns = () => [
    { title: "Device", class: "lead text", cell: (d) => [namedDevice(d), !filter().gateway && via(d)] },
    { title: "State", class: "bare", cell: stateBadge },
    { title: "Why", class: "bare why-cell", cell: (d) => [flags(d), lines.get(d.client_id)?.muted && tag("Muted"), cause(d)] },
    { title: "For", cell: (d) => ago(d.since_at, "") },
    { title: "Last heard", class: "roomy", cell: lastHeard },
    brokerColumn(),
    !filter().group && !filter().gateway && { title: "Group", class: "text", cell: (d) => groupLink(d.group_name) },
    { title: "Last 24 hours", class: "bare long", cell: (d) => strip(lines.get(d.client_id)?.spans) },
  ];
  const rows = list(signal, {
    what: "the devices", live: true,
    ask: () => ["devices", filter()],
    draw: (devices) => table(columns(), devices),
    ...options,
    answered({ items }) {
      shown = items.map((d) => d.client_id).filter((id) => id.length <= longestID);
      history.sync();
    },
  });
  history.node.classList.add("history");
  return el("div", { class: "fleet" }, rows.node, history.node);
}

const via = ({ gateway }) => gateway && el("div", { class: "name" }, "↳ through ", deviceLink(gateway));

// tryIt returns a command that connects to the broker, if that takes plain MQTT.
function tryIt() {
  const [, host, port] = /^\[?(.*?)\]?:(\d+)$/.exec(status.mqtt_address) ?? [];
  const anywhere = ["", "::", "0.0.0.0"].includes(host);
  return port && [" To try it: ", el("code", null, `mosquitto_sub -h ${anywhere ? location.hostname.replace(/[[\]]/g, "") : host} -p ${port} -i gw-07 -t hello`)];
}

// stateFilter names the state that a tile has narrowed the list to, since that tile may be out of sight.
function stateFilter(signal) {
  const node = el("span", { class: "state-filter" }), click = () => setView({ state: "", page: "" });
  onRedraw(signal, () => update(node, word("state") && el("button", { type: "button", "aria-pressed": "true", click }, `${words(word("state"))} only`)));
  return node;
}

// devices is the list with its controls, within a scope such as {group}.
export function devices(signal, scope = {}) {
  const filter = () => ({ ...scope, search: searched("search"), state: word("state"), problems: flag("problems") });
  function nothing() {
    const { problems, ...others } = filter();
    if (status.devices === null) return empty("Presence is off", "This broker audits sessions, but does not track devices.");
    if (others.search || others.state) return empty("No device matches", el("a", { href: "#/" }, "Show all devices"));
    if (problems) return empty("No problems", "Every device is connected, asleep on schedule, or left in good order.");
    if (others.group || others.ungrouped) return empty("No device is here now");
    return empty("No devices yet", "A device appears here when it first connects.", tryIt());
  }
  return card("Devices", [
    searchBox(signal, { id: "search", name: "search", label: "Search ids and names", page: "page" }),
    stateFilter(signal),
    toggle(signal, "Problems only", () => flag("problems"), () => ({ problems: !flag("problems"), page: "" })),
  ], deviceList(signal, { filter, nothing }));
}
