// Spells instants as the broker's sentences do, in the browser's zone or in UTC.
import { el } from "./dom.js";
import { duration } from "./format.js";
import { redraw } from "./redraw.js";

const local = new Intl.DateTimeFormat().resolvedOptions().timeZone ?? "UTC";
let utc = localStorage.getItem("keepwatch.utc") === "true";
let skew = 0; // the broker's clock less the browser's

export const setClock = (brokerTime) => (skew = Date.parse(brokerTime) - Date.now());
export const now = () => Date.now() + skew;

// zone is the one name for it, such as America/New_York, in summer and in winter.
export const zone = () => (utc ? "UTC" : local);

export function toggleZone() {
  utc = !utc;
  localStorage.setItem("keepwatch.utc", utc);
  redraw();
}

const formats = {};

// clock returns what calendars and clocks read at an instant.
export function clock(at) {
  const timeZone = zone(), two = "2-digit";
  formats[timeZone] ??= new Intl.DateTimeFormat("en-US", {
    timeZone, year: "numeric", month: two, day: two, hour: two, minute: two, second: two, hourCycle: "h23", timeZoneName: "longOffset",
  });
  const p = Object.fromEntries(formats[timeZone].formatToParts(new Date(at)).map((part) => [part.type, part.value]));
  const minute = `${p.hour}:${p.minute}`, date = `${p.year}-${p.month}-${p.day}`;
  return { month: `${p.year}-${p.month}`, date, minute, full: `${date} ${minute}:${p.second}`, offset: p.timeZoneName.replace("GMT", "") || "+00:00" };
}

// time adds the offset to a time that comes twice, when the clocks go back.
export function time(at) {
  const { full, offset } = clock(at), instant = new Date(at).getTime();
  const repeated = [-60, -30, 30, 60].some((minutes) => clock(instant + minutes * 60e3).full === full);
  return repeated ? `${full} ${offset}` : full;
}

let drawnFor; // the instant that ages count from

// asOf returns what draw does, with ages as they were at an instant. An old answer
// must not say that a device has been silent, or connected, ever since.
export function asOf(instant, draw) {
  drawnFor = instant;
  return draw();
}

// ago shows how long ago an instant was, and the instant itself on hover. It is for use within asOf.
export function ago(at, suffix = " ago") {
  const seconds = Math.max(1, Math.floor((drawnFor - Date.parse(at)) / 1000));
  return el("time", { datetime: at, title: time(at) }, duration(seconds * 1000) + suffix);
}
