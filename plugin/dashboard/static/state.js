// Says what state a device is in, and why.
import { el } from "./dom.js";
import { visible, words } from "./format.js";
import { badge, tag } from "./parts.js";
import { status } from "./status.js";
import { ago } from "./time.js";

export const meanings = {
  online: "connected and heard",
  stale: "connected, no data",
  sleeping: "away, and due back",
  overdue: "did not wake",
  offline: "not connected",
  never_seen: "only in the inventory",
};

const causes = { stale: "No data", sleeping: "On schedule", overdue: "Did not wake", never_seen: "Only in the inventory" };
const ends = { disconnect: "Said goodbye", gateway: "Its gateway is away" };

export const endedBy = (reason) => ends[reason] ?? words(reason);
export const cause = (device) => causes[device.state] ?? (device.reason && endedBy(device.reason));

export const isConnected = (device) => ["online", "stale"].includes(device.state);

// A device that is offline and no problem is not shown in red.
export const stateBadge = (device) => badge(device.state === "offline" && !device.problem ? "left" : device.state, words(device.state));

export const flags = (device) => [
  device.flapping && tag("Flapping"),
  device.rival_addr && tag("Id conflict", `Also used from ${device.rival_addr}`),
];

// lastHeard is only a bound for a device on another broker, whose pings stay there.
export function lastHeard(device) {
  if (!device.last_seen_at) return "Never";
  const elsewhere = status.shared && device.node !== status.node && isConnected(device);
  return [elsewhere && el("span", { title: "Or more recently: only its own broker knows" }, "≤ "), ago(device.last_seen_at)];
}

// brokerColumn is for a table of rows that name their node, and only if brokers can be several.
export const brokerColumn = () => status.shared && { title: "Broker", class: "broker text", cell: (row) => visible(row.node) };
