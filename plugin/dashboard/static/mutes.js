// Shows what is muted.
import { muteTarget, unmute } from "./actions.js";
import { capital, visible } from "./format.js";
import { list } from "./list.js";
import { panel } from "./panel.js";
import { badge, deviceLink, empty, groupLink, quiet, table, tag } from "./parts.js";
import { isAdmin } from "./status.js";
import { time } from "./time.js";

const target = (m) =>
  (m.client_id && [deviceLink(m.client_id), m.children && quiet(" and its children")]) || groupLink(m.group_name) || capital(muteTarget(m));

export const muteTable = (mutes) => table([
  { title: "Muted", class: "lead text", cell: target },
  { title: "State", class: "bare", cell: (m) => badge(m.state === "active" ? "muted" : "left", capital(m.state)) },
  { title: "From", class: "instant", cell: (m) => time(m.starts_at) },
  { title: "Until", class: "instant", cell: (m) => time(m.ends_at) },
  { title: "Reason", class: "text", cell: (m) => visible(m.reason) },
  { title: "By", class: "text", cell: (m) => visible(m.muted_by) },
  isAdmin() && { title: "Action", class: "bare", cell: (m) => m.state !== "ended" && unmute(m) },
], mutes);

export const muteList = (signal) => list(signal, {
  what: "the mutes", page: "mutes", limit: 10, every: 5000,
  ask: () => ["mutes", {}],
  draw: muteTable,
  nothing: () => empty("Nothing is muted"),
}).node;

const covers = (m, { client_id, group_name }) =>
  m.scope === "all" ||
  (m.scope === "group" ? m.group_name === group_name : m.client_id === client_id || (m.children && client_id.startsWith(`${m.client_id}/`)));

// muteTags returns {tag, node}. tag marks a device that is muted, and node shows
// only if the mutes cannot be read. changed is called when they have been.
export function muteTags(signal, changed) {
  let active = [];
  const { node } = panel(signal, {
    what: "the mutes", every: 10000, loading: null, ask: () => ["mutes", { limit: 1000 }], draw: () => null,
    answered({ items }) {
      active = items.filter((m) => m.state === "active");
      changed();
    },
  });
  return { node, tag: (device) => active.some((m) => covers(m, device)) && tag("Muted") };
}
