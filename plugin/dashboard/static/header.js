// Keeps the header up to date, and warns of trouble with the broker.
import { hasToken } from "./api.js";
import { el, update } from "./dom.js";
import { count, duration, visible } from "./format.js";
import { onRedraw } from "./redraw.js";
import { failure, link, onStatus, status, useToken } from "./status.js";
import { time, toggleZone, zone } from "./time.js";

const part = (id) => document.getElementById(id);
const links = { connecting: "Connecting…", live: "Live", disconnected: "Disconnected", locked: "Signed out" };

function warnings() {
  if (failure) {
    return [
      failure.status ? `The broker refuses: ${failure.message}.` : "The broker is not answering.",
      status && `What you see is from ${time(status.now)}.`,
      "Trying again…",
    ];
  }
  const { audit, persistence, alerts } = status ?? {};
  return [
    persistence?.error && `MQTT state cannot be saved, so messages that need saving are not acknowledged: ${persistence.error}.`,
    audit?.error && `The audit cannot be written, so history is ${count(audit.queued, "record")} behind: ${audit.error}.`,
    audit?.lost_records && `The audit has lost ${count(audit.lost_records, "record")} since the broker started.`,
    ...(alerts?.receivers ?? []).map((r) => r.error && `The alerts of ${r.name} have not reached ${r.receiver} since ${time(r.failing_since)}: ${r.error}.`),
    alerts?.heartbeat_error && `The heartbeat fails: ${alerts.heartbeat_error}.`,
  ];
}

function draw() {
  const warning = warnings().filter(Boolean).join(" "), live = link === "live";
  document.body.dataset.link = link;
  update(part("link"), links[link]);
  update(part("node"), status?.shared && ["Broker ", el("strong", null, visible(status.node))]);
  update(part("audit"), live && (status.audit ? `Audit lag ${duration(status.audit.lag_ms)}` : "No audit"));
  update(part("zone"), `Times in ${zone()}`);
  update(part("trouble"), warning);
  part("trouble").hidden = !warning;
  part("audit").classList.toggle("late", live && status.audit?.lag_ms > 2000);
  part("sign-out").hidden = !hasToken() || link === "locked";
}

export function header(signal) {
  onStatus(signal, draw);
  onRedraw(signal, draw);
  part("zone").addEventListener("click", toggleZone);
  part("sign-out").addEventListener("click", () => useToken(null));
}
