// Lists devices, problems first. The broker searches and pages, so the page does
// the same work whatever the size of the fleet.
import { get, poll } from "./api.js";
import { card, el, empty, table, update } from "./dom.js";
import { filter, onFilter, setFilter } from "./filter.js";
import { ago, badge, deviceLink, flags, number, visible, words } from "./format.js";
import { brokerColumn, lastHeard, lastStatus } from "./status.js";
import { legend, timelines } from "./strip.js";

const limit = 25;

const columns = (strip) => [
  { title: "Device", cell: (d) => [deviceLink(d.client_id), d.name && el("div", { class: "quiet" }, visible(d.name))] },
  { title: "State", class: "short", cell: (d) => badge(d.state) },
  { title: "Why", class: "wide", cell: (d) => [flags(d), why(d)] },
  { title: "For", class: "short roomy", cell: (d) => ago(d.since_at, "") },
  { title: "Last heard", class: "short wide", cell: lastHeard },
  ...brokerColumn("short quiet"),
  { title: "Group", class: "short roomy quiet", cell: (d) => visible(d.group_name ?? "") },
  { title: "Last 24 hours", class: "long", cell: (d) => strip(d.client_id) },
];

const why = (d) => ({ stale: "No data", sleeping: "On schedule", overdue: "Did not wake", never_seen: "Only in the inventory" })[d.state] ?? (d.reason && words(d.reason));

const narrowedTo = () => JSON.stringify(filter(), ["search", "state", "group", "problems"]);

function nothing() {
  const { search, state, group, problems } = filter();
  if (lastStatus()?.devices === null) return empty("Presence is off", "This broker audits sessions, but does not track devices.");
  if (search || state || group) return empty("No device matches", el("a", { href: "#/" }, "Show all devices"));
  if (problems) return empty("No problems", "Every device is connected, asleep on schedule, or left in good order.");
  return empty("No devices yet", "A device appears here when it first connects. To try it: ", el("code", null, "mosquitto_sub -i gw-07 -t hello"));
}

export function devices(signal) {
  let cursors = [""]; // of each page up to the present one
  let next = null, typing;

  const input = () => {
    clearTimeout(typing);
    typing = setTimeout(() => signal.aborted || setFilter({ search: search.value.trim() }), 120);
  };
  const search = el("input", {
    id: "search", type: "search", placeholder: "Search client ids  ( / )", "aria-label": "Search client ids",
    autocomplete: "off", spellcheck: "false", value: filter().search, input,
  });
  const button = (label, click) => el("button", { type: "button", click }, label);
  const problems = button("Problems only", () => setFilter({ problems: filter().problems ? "" : "true" }));
  const back = button("Previous", () => cursors.length > 1 && turn(cursors.slice(0, -1)));
  const forward = button("Next", () => next && turn([...cursors, next]));
  const range = el("span", { class: "quiet" });
  const group = el("span", { class: "quiet" });
  const body = el("div", { class: "fleet" }, empty("", "Loading…"));
  const foot = el("div", { class: "card-foot", hidden: true }, legend(), range, back, forward);

  const reload = poll(signal, 2000, body, async (signal) => {
    const f = filter();
    problems.setAttribute("aria-pressed", Boolean(f.problems));
    update(group, f.group ? ["In ", visible(f.group), " · ", el("a", { href: "#/" }, "show all")] : null);
    const query = { search: f.search, state: f.state, group: f.group, problems: f.problems, cursor: cursors.at(-1), limit };
    const page = await get("devices", query, signal);
    if (!page.items.length && cursors.length > 1) return turn(cursors.slice(0, -1));
    const strip = await timelines(page.items.map((d) => d.client_id), signal);
    const before = (cursors.length - 1) * limit;
    next = page.next;
    update(body, page.items.length ? table(columns(strip), page.items) : nothing());
    update(range, `${number(before + 1)}–${number(before + page.items.length)}`);
    foot.hidden = !page.items.length;
    // A disabled button would lose the keyboard's focus.
    back.setAttribute("aria-disabled", cursors.length === 1);
    forward.setAttribute("aria-disabled", !next);
  });

  function turn(to) {
    [cursors, next] = [to, null];
    reload();
  }
  // The chart's range is in the filter too, and must not cost the reader their page.
  let shown = narrowedTo();
  onFilter(signal, () => {
    if (shown === narrowedTo()) return;
    shown = narrowedTo();
    turn([""]);
  });
  return card("Devices", [group, search, problems], body, foot);
}
