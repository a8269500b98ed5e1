// Spells numbers, durations and names.

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60e3) return `${Math.floor(ms / 100) / 10} s`;
  const m = Math.floor(ms / 60e3), h = Math.floor(m / 60), d = Math.floor(h / 24);
  if (h === 0) return `${m} min`;
  if (d === 0) return m % 60 ? `${h} h ${m % 60} min` : `${h} h`;
  return h % 24 ? `${number(d)} d ${h % 24} h` : `${number(d)} d`;
}

export const number = (n) => n.toLocaleString();
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

// percent rounds down, so that only a time without an outage shows 100.
export const percent = (share) => (share === null ? "–" : `${(Math.floor(share * 1e5 + 1e-6) / 1000).toLocaleString()}%`);

export const capital = (text) => text[0].toUpperCase() + text.slice(1);

// words turns one of the audit's terms, such as connection_lost, into a label.
export const words = (term) => capital(term).replaceAll("_", " ");

const longest = 160; // characters of a name that are shown whole

// visible spells a name so that no other looks like it. It writes out characters that
// would hide, reorder their neighbours or pass for others, and spaces that could not be
// counted. A very long name loses its middle, and shows a checksum there.
export function visible(name) {
  const letters = [...(name ?? "")];
  const short = letters.length <= longest ? letters : [...letters.slice(0, 60), `…${checksum(letters)}…`, ...letters.slice(-60)];
  return short.join("")
    .replace(/(?! )[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800␣]|\\(?=u\{)/gu, byNumber)
    .replace(/(\P{M})(\p{M}*)/gu, (whole, letter, marks) => (isUsual(whole) ? whole : (isUsual(letter) ? letter : byNumber(letter)) + byNumber(marks)))
    .replace(/^ +| +$| {2,}/g, (spaces) => "␣".repeat(spaces.length));
}

const byNumber = (text) => [...text].map((c) => `\\u{${c.codePointAt(0).toString(16)}}`).join("");

// Unicode can spell é as one character or as two, which look the same.
const isUsual = (text) => text === text.normalize();

const checksum = (letters) => letters.reduce((sum, c) => Math.imul(sum ^ c.codePointAt(0), 16777619) >>> 0, 2166136261).toString(36);
