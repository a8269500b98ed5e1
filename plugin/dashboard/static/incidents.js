// A banner for the incidents of the last 24 hours. Those from which devices are
// still missing stand out, and the others fold away.
import { get, poll } from "./api.js";
import { el, update } from "./dom.js";
import { count, deviceLink, number, time } from "./format.js";

const inFront = 2; // incidents
const named = 3; // missing devices of each

const isOpen = (incident) => incident.missing_count > 0 && incident.closed_by === null;

function line(incident) {
  const shown = incident.missing.slice(0, named), more = incident.missing_count - shown.length;
  const rest = incident.kind === "group" ? `#/?${new URLSearchParams({ group: incident.place, problems: true })}` : "#/?problems=true";
  return el("p", { class: isOpen(incident) && "open" },
    el("strong", null, incident.summary), " ",
    el("span", { class: "quiet" }, time(incident.started_at)),
    shown.length > 0 && [
      el("span", { class: "quiet" }, " · Missing: "),
      shown.map((id, i) => [i > 0 && ", ", deviceLink(id)]),
      more > 0 && [" and ", el("a", { href: rest }, `${number(more)} more`)],
    ]);
}

export function incidents(signal) {
  const banner = el("section", { class: "incidents", "aria-label": "Incidents", "aria-live": "polite" });
  poll(signal, 10000, banner, async (signal) => {
    const { items, next } = await get("incidents", { limit: 50 }, signal);
    const front = items.filter(isOpen).slice(0, inFront), rest = items.filter((i) => !front.includes(i));
    const summary = `${next ? "Over " : ""}${count(rest.length, front.length ? "other incident" : "incident")} in the last 24 hours`;
    const open = Boolean(banner.querySelector("details")?.open);
    update(banner, front.map(line), rest.length > 0 && el("details", { open }, el("summary", null, summary), rest.map(line)));
  });
  return banner;
}
