// Keeps the header up to date, and says when the broker is out of reach.
import { get, hasToken, poll } from "./api.js";
import { update } from "./dom.js";
import { count, duration, setClock, time } from "./format.js";

const link = document.getElementById("link");
const audit = document.getElementById("audit");
const trouble = document.getElementById("trouble");

const updates = new EventTarget();
let latest = null;

export const lastStatus = () => latest;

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
      warning = showAudit(latest.audit);
      updates.dispatchEvent(new Event("status"));
    } catch (error) {
      if (signal.aborted || !error.code) throw error;
      state = error.status === 401 || error.code === "forbidden" ? "locked" : "disconnected";
      if (state === "locked") latest = null;
      else warning = `${error.status ? `The broker refuses: ${error.message}.` : "The broker is not answering."} ` +
        `${latest ? `What you see is from ${time(latest.now)}. ` : ""}Trying again…`;
      update(audit);
    }
    trouble.hidden = !warning;
    update(trouble, warning);
    update(link, { live: "Live", disconnected: "Disconnected", locked: "Signed out" }[state]);
    document.getElementById("sign-out").hidden = !hasToken() || state === "locked";
    if (document.body.dataset.link !== state) changed((document.body.dataset.link = state));
  });
}

// showAudit returns a warning if the audit needs one.
function showAudit(health) {
  update(audit, health ? `Audit lag ${duration(health.lag_ms)}` : "No audit");
  audit.classList.toggle("late", health?.lag_ms > 2000);
  if (health?.error) return `The audit cannot be written, so history is ${count(health.queued, "record")} behind: ${health.error}`;
  if (health?.lost_records) return `The audit has lost ${count(health.lost_records, "record")} since the broker started.`;
}
