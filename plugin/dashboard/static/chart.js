// Charts timeouts over time.
import { get, poll } from "./api.js";
import { card, el, svg, update } from "./dom.js";
import { filter, setFilter } from "./filter.js";
import { count, number, time, zone } from "./format.js";

const ranges = {
  "1h": { label: "1 hour", step: "1m", per: "minute", ticks: "minute" },
  "24h": { label: "24 hours", step: "15m", per: "15 minutes", ticks: "minute" },
  "7d": { label: "7 days", step: "2h", per: "2 hours", ticks: "day" },
};

const chosen = () => (Object.hasOwn(ranges, filter().range) ? filter().range : "1h");

// ceiling returns a round, even number that is at least n.
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(n, 1)));
  return [2, 4, 6, 8, 10].map((m) => m * unit).find((top) => top >= n);
}

function draw(buckets, range, total) {
  const top = ceiling(Math.max(...buckets.map((b) => b.count)));
  const bar = (b, x) => {
    const height = b.count && Math.max(2, (100 * b.count) / top);
    return svg("g", null,
      svg("title", null, `${count(b.count, "timeout")} from ${time(b.since_at, "dayMinute")}`),
      svg("rect", { class: "slot", x, width: 1, height: 100 }),
      svg("rect", { class: "bar", x: x + 0.14, width: 0.72, y: 100 - height, height }));
  };
  const tick = (share) => el("span", null, time(buckets[Math.floor(share * buckets.length)].since_at, range.ticks));
  const label = `${count(total, "timeout")} in the last ${range.label}`;
  return [
    el("div", { class: "scale" }, [top, top / 2, 0].map((n) => el("span", null, number(n)))),
    svg("svg", { viewBox: `0 0 ${buckets.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label }, buckets.map(bar)),
    el("div", { class: "axis" }, [0, 0.25, 0.5, 0.75].map(tick), el("span", null, `now (${zone()})`)),
    total === 0 && el("div", { class: "empty" }, "No timeouts in this time"),
  ];
}

export function chart(signal) {
  const note = el("span", { class: "quiet note" });
  const plot = el("div", { class: "chart" });
  const body = el("div", { class: "card-body" }, plot);
  const buttons = Object.entries(ranges).map(([value, { label }]) =>
    el("button", { type: "button", value, click: () => (setFilter({ range: value }), reload()) }, label));

  const reload = poll(signal, 5000, body, async (signal) => {
    const since = chosen(), range = ranges[since];
    for (const b of buttons) b.setAttribute("aria-pressed", b.value === since);
    const { items } = await get("timeout-counts", { since, step: range.step }, signal);
    const total = items.reduce((sum, b) => sum + b.count, 0);
    update(note, `${number(total)} in all, by ${range.per}`);
    update(plot, draw(items, range, total));
  });
  return card(["Timeouts", note], el("div", { class: "choices", role: "group", "aria-label": "Range" }, buttons), body);
}
