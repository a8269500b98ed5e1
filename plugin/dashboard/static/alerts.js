// Alerts, with how far each message has got, and the mutes that hold alerts back.
import { mute } from "./actions.js";
import { view, word } from "./address.js";
import { choices } from "./controls.js";
import { el } from "./dom.js";
import { count, number, visible } from "./format.js";
import { list } from "./list.js";
import { muteList } from "./mutes.js";
import { badge, card, deviceLink, empty, groupLink, joined, quiet, table, titleWithin } from "./parts.js";
import { time } from "./time.js";

const named = 3; // devices of each

const about = (alert) => el("div", { class: "name" }, joined([
  visible(alert.name),
  groupLink(alert.group_name),
  alert.count > 0 && [joined(alert.devices.slice(0, named).map(deviceLink)), alert.count > named && ` and ${number(alert.count - named)} more`],
], " · "));

function delivery(d) {
  const [tone, state] = d.state === "delivered" ? ["online", d.state] : !d.error ? ["stale", d.state] : ["offline", d.state === "pending" ? "failing" : d.state];
  return el("p", { title: d.tried_at && `Last tried ${time(d.tried_at)}` },
    badge(tone, `${visible(d.receiver)}: ${d.event}, ${state}`),
    d.attempts > 1 && quiet(` after ${count(d.attempts, "attempt")}`),
    d.state !== "delivered" && d.error && el("span", { class: "name" }, visible(d.error)));
}

const columns = [
  { title: "Alert", class: "bare prose", cell: (a) => [el("p", null, a.text), a.resolved_text && el("p", { class: "quiet" }, a.resolved_text), about(a)] },
  { title: "State", class: "bare", cell: (a) => (a.resolved_at ? badge("left", "Resolved") : badge("offline", "Firing")) },
  { title: "Fired", cell: (a) => [time(a.fired_at), a.resolved_at && el("div", { class: "name" }, `to ${time(a.resolved_at)}`)] },
  { title: "Deliveries", class: "bare text deliveries", cell: (a) => (a.deliveries.length ? a.deliveries.map(delivery) : quiet("No receiver")) },
];

// alertList lists the alerts that meet filter(), newest first.
export const alertList = (signal, { filter, ...options }) =>
  list(signal, { what: "the alerts", every: 5000, ask: () => ["alerts", filter()], draw: (alerts) => table(columns, alerts), ...options }).node;

const kinds = { "": "All", open: "Firing", undelivered: "Undelivered" };

export function alertsPage(signal) {
  const { group } = view(), chosen = () => word("only");
  const alerts = alertList(signal, {
    limit: 10,
    filter: () => ({ group, open: chosen() === "open", undelivered: chosen() === "undelivered" }),
    nothing: () => empty("No alerts", !chosen() && "The config's alerts section says which problems are told, and to whom."),
  });
  return [
    titleWithin("Alerts", group),
    el("div", { class: "alerts" }, card("Newest first", choices(signal, { name: "only", label: "Which alerts", page: "page", options: kinds, chosen }), alerts)),
    el("div", { class: "mutes" }, card("Mutes", mute({ group_name: group }, group ? "Mute this group" : "Mute every device"), muteList(signal))),
  ];
}
