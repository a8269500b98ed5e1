// A month's uptime by group, to read, print or download. A page of it holds a
// thousand groups, so that a print has them all.
import { setView, view } from "./address.js";
import { Failure, getFile } from "./api.js";
import { el, update } from "./dom.js";
import { duration, number, percent, visible } from "./format.js";
import { list } from "./list.js";
import { card, empty, facts, groupLink, table, titleWithin } from "./parts.js";
import { onRedraw } from "./redraw.js";
import { clock, now, time, zone } from "./time.js";

const monthsOffered = 24;

const month = () => view().month || clock(now()).month;
const question = () => ["group-uptime", { month: month(), tz: zone(), group: view().group }];

const monthName = new Intl.DateTimeFormat("en", { month: "long", year: "numeric", timeZone: "UTC" });
const span = (ms) => (ms ? duration(ms) : "–");

const columns = (rows) => [
  { title: "Group", class: "lead text", cell: (g) => groupLink(g.group_name) || el("em", null, "In no group") },
  { title: "Devices", class: "figures", cell: (g) => number(g.devices) },
  { title: "Uptime", class: "figures", cell: (g) => el("strong", null, percent(g.share)) },
  { title: "At best", class: "figures", cell: (g) => percent(g.best_share) },
  { title: "Outages", class: "figures", cell: (g) => number(g.outages) },
  { title: "Longest", class: "figures", cell: (g) => span(g.longest_outage_ms) },
  { title: "Downtime", class: "figures", cell: (g) => span(g.down_ms) },
  rows.some((g) => g.muted_ms) && { title: "Muted", class: "figures", cell: (g) => span(g.muted_ms) },
];

function report(rows, { total }) {
  return [
    facts([
      ["From", time(total.since_at)], ["Until", time(total.until_at)], ["Time zone", total.time_zone],
      ["Devices", number(total.devices)], ["Uptime", el("strong", null, percent(total.share))], ["Outages", number(total.outages)],
      ["Nothing is kept before", total.pruned_before && time(total.pruned_before)],
    ]),
    table(columns(rows), rows),
    el("p", { class: "card-foot quiet" }, "Downtime is summed over the devices. It begins when a device was last heard; “at best”, it begins when that was noticed."),
  ];
}

function monthPicker(signal) {
  const [year, present] = clock(now()).month.split("-").map(Number);
  const months = Array.from({ length: monthsOffered }, (_, i) => new Date(Date.UTC(year, present - 1 - i)));
  const options = new Map(months.map((m) => [m.toISOString().slice(0, 7), monthName.format(m)]));
  if (!options.has(month())) options.set(month(), visible(month()));
  const picker = el("select", { "aria-label": "Month", change: () => setView({ month: picker.value, page: "" }) },
    [...options].map(([value, label]) => el("option", { value }, label)));
  onRedraw(signal, () => (picker.value = month()));
  return picker;
}

// A link could not carry the token, so the file is fetched and then handed over.
function download(signal) {
  const fault = el("span", { class: "refused", role: "alert" });
  const button = el("button", { type: "button", click }, "Download CSV");
  async function click() {
    if (button.ariaDisabled) return;
    const [route, params] = question();
    button.ariaDisabled = "true";
    update(fault);
    try {
      const url = URL.createObjectURL(await getFile(route, { ...params, format: "csv" }, signal));
      el("a", { href: url, download: `uptime-${params.month}.csv` }).click();
      signal.addEventListener("abort", () => URL.revokeObjectURL(url));
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      update(fault, `Not downloaded: ${error.message}.`);
    }
    button.ariaDisabled = null;
  }
  return [fault, button];
}

export function reportPage(signal) {
  const { node } = list(signal, {
    what: "the report", limit: 1000, every: 600e3, ask: question, draw: report,
    nothing: () => empty("Nothing to report", "The audit has no device in this month."),
  });
  const tools = [monthPicker(signal), download(signal), el("button", { type: "button", click: () => print() }, "Print")];
  return [titleWithin("Uptime report", view().group), el("div", { class: "report" }, card("By group", tools, node))];
}
