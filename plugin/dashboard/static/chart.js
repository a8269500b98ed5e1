// Charts timeouts over time.
import { timeRange } from "./controls.js";
import { el, svg } from "./dom.js";
import { count, number } from "./format.js";
import { panel } from "./panel.js";
import { card } from "./parts.js";
import { clock, time } from "./time.js";

const ranges = {
  "1h": { last: "hour", step: "1m", per: "minute", ticks: "minute" },
  "24h": { last: "24 hours", step: "15m", per: "15 minutes", ticks: "minute" },
  "7d": { last: "7 days", step: "2h", per: "2 hours", ticks: "date" },
};

const { chosen, buttons } = timeRange("range", Object.keys(ranges));

// ceiling returns a round, even number that is at least n.
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(n, 1)));
  return [2, 4, 6, 8, 10].map((m) => m * unit).find((top) => top >= n);
}

function draw({ items: buckets }) {
  const range = ranges[chosen()], total = buckets.reduce((sum, b) => sum + b.count, 0);
  const top = ceiling(Math.max(...buckets.map((b) => b.count)));
  const bar = (b, x) => {
    const height = b.count && Math.max(2, (100 * b.count) / top);
    return svg("g", null,
      svg("title", null, `${count(b.count, "timeout")} from ${time(b.since_at)}`),
      svg("rect", { class: "slot", x, width: 1, height: 100 }),
      svg("rect", { class: "bar", x: x + 0.14, width: 0.72, y: 100 - height, height }));
  };
  const tick = (share) => el("span", null, clock(buckets[Math.floor(share * buckets.length)].since_at)[range.ticks]);
  const label = `${count(total, "timeout")} in the last ${range.last}, by ${range.per}`;
  return el("div", { class: "card-body" },
    el("p", { class: "note quiet" }, label),
    el("div", { class: "chart" },
      el("div", { class: "scale", "aria-hidden": "true" }, [top, top / 2, 0].map((n) => el("span", null, number(n)))),
      svg("svg", { viewBox: `0 0 ${buckets.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label }, buckets.map(bar)),
      el("div", { class: "axis", "aria-hidden": "true" }, [0, 0.25, 0.5, 0.75].map(tick), el("span", null, "now")),
      total === 0 && el("div", { class: "empty" }, "No timeouts in this time")));
}

export function chart(signal) {
  const ask = () => ["timeout-counts", { since: chosen(), step: ranges[chosen()].step }];
  return card("Timeouts", buttons(signal),
    panel(signal, { what: "the timeouts", every: 10000, live: true, ask, draw }).node);
}
