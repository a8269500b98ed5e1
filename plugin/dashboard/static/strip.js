// Draws what a device was doing over a stretch of time.
import { el, svg } from "./dom.js";
import { duration } from "./format.js";
import { badge } from "./parts.js";
import { time } from "./time.js";

// In the order of painting, so that a short outage is not covered by its neighbours.
const phases = {
  unobserved: "Not observed", up: "Connected", sleeping: "Asleep", muted: "Muted", broker_down: "Broker down", uncertain: "Unheard", down: "Down",
};
const width = 1000;
const thinnest = 4;

export function strip(spans) {
  if (!spans?.length) return null;
  const start = Date.parse(spans[0].since_at), length = Date.parse(spans.at(-1).until_at) - start;
  const lasted = (s) => Date.parse(s.until_at) - Date.parse(s.since_at);
  const draw = (s) => {
    const w = Math.max(thinnest, Math.ceil((lasted(s) / length) * width) + 1);
    const x = Math.min(width - w, Math.floor(((Date.parse(s.since_at) - start) / length) * width));
    return svg("rect", { class: s.phase, x, width: w, height: 1 },
      svg("title", null, `${phases[s.phase]} for ${duration(lasted(s))} from ${time(s.since_at)}`));
  };
  const parts = Object.keys(phases).map((phase) => spans.filter((s) => s.phase === phase)).filter((part) => part.length);
  const label = parts.map((part) => `${phases[part[0].phase]} ${duration(part.reduce((sum, s) => sum + lasted(s), 0))}`).join(", ");
  return svg("svg", { class: "strip", viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    parts.flat().map(draw));
}

export const legend = () => el("div", { class: "legend" }, Object.entries(phases).map(([phase, label]) => badge(phase, label)));
