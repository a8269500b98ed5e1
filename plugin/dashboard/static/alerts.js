// Alerts, with how far each message has got, and the mutes that hold alerts back.
import { mute } from "./actions.js";
import { view, word } from "./address.js";
import { choices } from "./controls.js";
import { el } from "./dom.js";
import { count, visible, words } from "./format.js";
import { list } from "./list.js";
import { muteList } from "./mutes.js";
import { badge, card, deviceLink, empty, firstFew, groupLink, joined, quiet, sentence, table, titleWithin } from "./parts.js";
import { time } from "./time.js";

// A message is not rewritten after it is sent, so its "3 min ago" and its zone are not the page's.
const about = (alert) => [
  el("p", null, joined([el("strong", null, words(alert.kind)), groupLink(alert.group_name), alert.count > 0 && firstFew(alert.devices, alert.count, deviceLink)], " · ")),
  el("p", { class: "name" }, "Message when it fired: ", sentence(alert.text)),
  alert.resolved_text && el("p", { class: "name" }, "When it was resolved: ", sentence(alert.resolved_text)),
];

function delivery(d) {
  const [tone, state] = d.state === "delivered" ? ["online", d.state] : !d.error ? ["stale", d.state] : ["offline", d.state === "pending" ? "failing" : d.state];
  return el("p", { title: d.tried_at && `Last tried ${time(d.tried_at)}` },
    badge(tone, `${visible(d.receiver)}: ${d.event}, ${state}`),
    d.attempts > 1 && quiet(` after ${count(d.attempts, "attempt")}`),
    d.state !== "delivered" && d.error && el("span", { class: "name" }, visible(d.error)));
}

const deliveries = (alert) => [el("p", { class: "name" }, visible(alert.name)), alert.deliveries.length ? alert.deliveries.map(delivery) : quiet("No receiver")];

const columns = [
  { title: "Alert", class: "bare prose", cell: about },
  { title: "State", class: "bare", cell: (a) => (a.resolved_at ? badge("left", "Resolved") : badge("offline", "Firing")) },
  { title: "Fired", cell: (a) => [time(a.fired_at), a.resolved_at && el("div", { class: "name" }, `to ${time(a.resolved_at)}`)] },
  { title: "Deliveries", class: "bare text deliveries", cell: deliveries },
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
