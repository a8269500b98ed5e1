// Shows what is muted.
import { muteTarget, unmute } from "./actions.js";
import { capital, visible } from "./format.js";
import { list } from "./list.js";
import { badge, deviceLink, empty, groupLink, quiet, table } from "./parts.js";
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
