// Spells times, numbers and ids.
import { el } from "./dom.js";

let skew = 0; // the broker's clock less the browser's
let utc = localStorage.getItem("keepwatch.utc") === "true";
let formats = {};

export const setClock = (brokerTime) => (skew = Date.parse(brokerTime) - Date.now());
export const now = () => Date.now() + skew;

export function toggleZone() {
  utc = !utc;
  formats = {};
  localStorage.setItem("keepwatch.utc", utc);
}

const minute = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const day = { month: "short", day: "numeric" };
const styles = {
  minute,
  day,
  dayMinute: { ...day, ...minute, timeZoneName: "short" },
  full: { ...day, ...minute, second: "2-digit", timeZoneName: "short" },
};

const formatter = (style) =>
  (formats[style] ??= new Intl.DateTimeFormat(undefined, { ...styles[style], timeZone: utc ? "UTC" : undefined }));

export const time = (at, style = "full") => formatter(style).format(new Date(at));
export const zone = () => formatter("full").formatToParts(now()).find((p) => p.type === "timeZoneName").value;
export const offset = () => (utc ? 0 : -new Date().getTimezoneOffset()); // in minutes east

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60e3) return `${Math.floor(ms / 100) / 10} s`;
  const m = Math.floor(ms / 60e3), h = Math.floor(m / 60), d = Math.floor(h / 24);
  if (h === 0) return `${m} min`;
  if (d === 0) return m % 60 ? `${h} h ${m % 60} min` : `${h} h`;
  return h % 24 ? `${d} d ${h % 24} h` : `${d} d`;
}

// ago shows how long ago an instant was, and the instant itself on hover.
export function ago(at, suffix = " ago") {
  const seconds = Math.max(1, Math.floor((now() - Date.parse(at)) / 1000));
  return el("time", { datetime: at, title: time(at) }, duration(seconds * 1000) + suffix);
}

export const number = (n) => n.toLocaleString();
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

// visible spells out characters that would hide, or reorder their neighbours.
export const visible = (text) => text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

// words turns one of the audit's terms, such as connection_lost, into a label.
export const words = (term) => term[0].toUpperCase() + term.slice(1).replaceAll("_", " ");

export const badge = (state) => el("span", { class: `badge ${state}` }, words(state));

export const flags = (device) => [
  device.flapping && el("span", { class: "flag" }, "Flapping"),
  device.rival_addr && el("span", { class: "flag", title: `Also used from ${device.rival_addr}` }, "Id conflict"),
];

export const deviceLink = (id) =>
  el("a", { class: "id", href: `#/device?${new URLSearchParams({ id })}`, title: visible(id) }, visible(id));
