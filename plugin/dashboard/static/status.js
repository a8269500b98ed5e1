// Keeps the header up to date, and says when the broker is out of reach.
import { get, hasToken, poll } from "./api.js";
import { el, update } from "./dom.js";
import { ago, count, duration, setClock, time, visible } from "./format.js";

const link = document.getElementById("link");
const node = document.getElementById("node");
const audit = document.getElementById("audit");
const trouble = document.getElementById("trouble");

const updates = new EventTarget();
let latest = null;

export const lastStatus = () => latest;

// brokerColumn is for a table of devices or sessions, and only if brokers can be several.
export const brokerColumn = (size) =>
  latest?.shared ? [{ title: "Broker", class: `broker ${size}`, cell: (row) => el("span", { title: visible(row.node ?? "") }, visible(row.node ?? "")) }] : [];

// lastHeard is only a bound for a device on another broker, whose pings stay there.
export function lastHeard(device) {
  if (!device.last_seen_at) return "Never";
  const elsewhere = latest?.shared && device.node !== latest.node && ["online", "stale"].includes(device.state);
  return [elsewhere && el("span", { title: "Or more recently: only its own broker knows" }, "≤ "), ago(device.last_seen_at)];
}

// onStatus calls show with the broker's status, now and whenever it is read.
export function onStatus(signal, show) {
  if (latest) show(latest);
  updates.addEventListener("status", () => show(latest), { signal });
}

// watchStatus calls changed with "live", "disconnected" or "locked" when the
// link to the broker becomes so. The result checks it at once.
export function watchStatus(changed) {
  return poll(new AbortController().signal, 1000, link, async (signal) => {
    let state = "live", warning;
    try {
      latest = await get("status", {}, signal);
      setClock(latest.now);
      warning = [persistenceWarning(latest.persistence), showAudit(latest.audit)].filter(Boolean).join(" ");
      updates.dispatchEvent(new Event("status"));
    } catch (error) {
      if (signal.aborted || !error.code) throw error;
      state = error.status === 401 || error.code === "forbidden" ? "locked" : "disconnected";
      if (state === "locked") latest = null;
      else warning = `${error.status ? `The broker refuses: ${error.message}.` : "The broker is not answering."} ` +
        `${latest ? `What you see is from ${time(latest.now)}. ` : ""}Trying again…`;
      update(audit);
    }
    update(node, latest?.shared ? ["Broker ", el("strong", { title: visible(latest.node) }, visible(latest.node))] : null);
    trouble.hidden = !warning;
    update(trouble, warning);
    update(link, { live: "Live", disconnected: "Disconnected", locked: "Signed out" }[state]);
    document.getElementById("sign-out").hidden = !hasToken() || state === "locked";
    if (document.body.dataset.link !== state) changed((document.body.dataset.link = state));
  });
}

// persistenceWarning returns a warning while MQTT state cannot be saved.
function persistenceWarning(persistence) {
  if (persistence?.error) return `MQTT state cannot be saved, so messages that need saving are not acknowledged: ${persistence.error}.`;
}

// showAudit returns a warning if the audit needs one.
function showAudit(health) {
  update(audit, health ? `Audit lag ${duration(health.lag_ms)}` : "No audit");
  audit.classList.toggle("late", health?.lag_ms > 2000);
  if (health?.error) return `The audit cannot be written, so history is ${count(health.queued, "record")} behind: ${health.error}`;
  if (health?.lost_records) return `The audit has lost ${count(health.lost_records, "record")} since the broker started.`;
}
