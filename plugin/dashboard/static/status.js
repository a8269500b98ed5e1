// Follows the broker's status, and with it the link: "connecting", "live",
// "disconnected", or "locked" while a token is needed.
import { Failure, getStatus, hasToken, setToken } from "./api.js";
import { poll } from "./poll.js";
import { now, setClock } from "./time.js";

const events = new EventTarget();
const emit = (name) => events.dispatchEvent(new Event(name));

export let link = "connecting";
export let status = null; // the latest, unless the link is locked
export let failure = null; // of the latest request for it
export let tokenFault = null; // of the last token: "unknown", "withdrawn", or the broker's words about its role
export let roundTrip = 0; // the broker answers from memory, so this is the network's time

export const isAdmin = () => status?.caller.role === "admin";

// onStatus calls show now, and after each attempt to read the status.
export function onStatus(signal, show) {
  show();
  events.addEventListener("status", show, { signal });
}

// onCounts calls changed when the number of devices in some state changes, and
// again until the audit has that change.
export const onCounts = (signal, changed) => events.addEventListener("counts", changed, { signal });

// onOutdated calls outdated when all that is on show should be read again.
export const onOutdated = (signal, outdated) => events.addEventListener("outdated", outdated, { signal });
export const outdate = () => emit("outdated");

const longestGap = 5000; // without a status, as in a hidden tab or a sleeping laptop
let unwritten = false; // the audit may lack the last change of the counts

async function read(signal) {
  if (link === "live" && now() - Date.parse(status.now) > longestGap) {
    link = "connecting";
    emit("status");
  }
  const before = { link, status }, began = performance.now();
  try {
    [status, link, failure] = [await getStatus(signal), "live", null];
    roundTrip = performance.now() - began;
    setClock(status.now);
  } catch (error) {
    if (signal.aborted || !(error instanceof Failure)) throw error;
    fail(error);
  }
  if (link === "live" && before.link === "disconnected") outdate();
  const changed = unwritten || JSON.stringify(before.status?.devices) !== JSON.stringify(status?.devices);
  unwritten = changed && link === "live" && status.audit?.queued > 0;
  if (changed && before.status) emit("counts");
  emit("status");
}

function fail(error) {
  if (error.status !== 401 && error.code !== "forbidden") {
    failure = error;
    if (link !== "locked") link = "disconnected";
    return;
  }
  if (hasToken()) tokenFault = error.status !== 401 ? error.message : status ? "withdrawn" : "unknown";
  setToken(null);
  [status, link, failure] = [null, "locked", null];
}

const reading = poll(new AbortController().signal, 1000, read);

// useToken signs in, or with null signs out. Either way, what was read with the
// last token goes at once, whether or not the broker answers.
export function useToken(token) {
  setToken(token);
  [status, link, tokenFault] = [null, "locked", null];
  emit("status");
  reading.now();
}
