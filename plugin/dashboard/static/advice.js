// Keepalives that are set wrongly, the most harmful first.
import { view } from "./address.js";
import { el } from "./dom.js";
import { count, number } from "./format.js";
import { list } from "./list.js";
import { card, deviceLink, empty, firstFew, groupLink, namedDevice, quiet, table, titleWithin } from "./parts.js";

const subject = (a) => (a.client_id ? namedDevice(a) : [
  groupLink(a.group_name), " ", quiet(count(a.devices, "device")),
  el("div", { class: "name" }, firstFew(a.client_ids, a.devices, deviceLink)),
]);

const columns = [
  { title: "For", class: "lead text", cell: subject },
  { title: "What to do", class: "bare prose", cell: (a) => [el("p", null, a.evidence), el("p", null, el("strong", null, a.remedy))] },
  { title: "Keepalive", class: "figures", cell: (a) => (a.keepalive_s ? `${number(a.keepalive_s)} s` : "None") },
  { title: "Suggested", class: "figures", cell: (a) => `${number(a.suggested_keepalive_s)} s` },
];

export function advicePage(signal) {
  const { group } = view();
  const { node } = list(signal, {
    what: "the advice", every: 300e3,
    ask: () => ["advice", { group }],
    draw: (advice) => table(columns, advice),
    nothing: () => empty("No advice", "The sessions in the audit show no keepalive that is set wrongly."),
  });
  return [titleWithin("Advice", group), card("Keepalives to change", null, node)];
}
