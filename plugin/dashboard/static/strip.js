// Draws what a device was doing over the last 24 hours.
import { get } from "./api.js";
import { el, svg } from "./dom.js";
import { duration, time } from "./format.js";

// In the order of painting, so that a short outage is not covered by its neighbours.
const phases = { unobserved: "Not observed", up: "Connected", sleeping: "Asleep", broker_down: "Broker down", uncertain: "Unheard", down: "Down" };
const width = 1000;
const thinnest = 4;
const longestID = 300; // so that a page of them fits in a URL

// timelines returns a function that draws the strip of any of the ids.
export async function timelines(ids, signal) {
  const client_id = ids.filter((id) => id.length <= longestID);
  const { items } = client_id.length ? await get("timelines", { client_id }, signal) : { items: [] };
  const spans = new Map(items.map((line) => [line.client_id, line.spans]));
  return (id) => (spans.has(id) ? strip(spans.get(id)) : null);
}

function strip(spans) {
  const start = Date.parse(spans[0].since_at), length = Date.parse(spans.at(-1).until_at) - start;
  const lasted = (s) => Date.parse(s.until_at) - Date.parse(s.since_at);
  const draw = (s) => {
    const w = Math.max(thinnest, Math.ceil((lasted(s) / length) * width) + 1);
    const x = Math.min(width - w, Math.floor(((Date.parse(s.since_at) - start) / length) * width));
    return svg("rect", { class: s.phase, x, width: w, height: 1 },
      svg("title", null, `${phases[s.phase]} for ${duration(lasted(s))} from ${time(s.since_at, "dayMinute")}`));
  };
  const parts = Object.keys(phases).map((phase) => spans.filter((s) => s.phase === phase)).filter((part) => part.length);
  const label = parts.map((part) => `${phases[part[0].phase]} ${duration(part.reduce((sum, s) => sum + lasted(s), 0))}`).join(", ");
  return svg("svg", { class: "strip", viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    parts.flat().map(draw));
}

export const legend = () =>
  el("div", { class: "legend" }, ["up", "sleeping", "uncertain", "down", "broker_down", "unobserved"].map((p) => el("span", { class: `badge ${p}` }, phases[p])));
