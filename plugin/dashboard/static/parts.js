// The pieces that pages are laid out with.
import { href, path } from "./address.js";
import { el } from "./dom.js";
import { number, visible, words } from "./format.js";

export const title = (heading, ...beside) => el("div", { class: "title" }, el("h1", null, heading), beside);

// titleWithin is for a page that may be narrowed to a group.
export const titleWithin = (heading, group) =>
  group ? title([heading, " in ", groupLink(group)], el("a", { class: "back", href: href(path()) }, "Show all groups")) : title(heading);

export const card = (heading, tools, ...body) =>
  el("section", { class: "card" }, el("div", { class: "card-head" }, el("h2", null, heading), tools), body);

export const empty = (heading, ...advice) => el("div", { class: "empty" }, el("strong", null, heading), el("p", null, advice));

export const quiet = (...text) => el("span", { class: "quiet" }, text);

const rightToLeft = /([\p{sc=Hebrew}\p{sc=Arabic}](?:[\p{sc=Hebrew}\p{sc=Arabic}\p{M}\d _./-]*[\p{sc=Hebrew}\p{sc=Arabic}\p{M}\d])?)/u;

// sentence shows text that has names in it. Their spaces are kept, and a name that is
// written from right to left does not draw the words around it into its own order.
export const sentence = (text) => el("span", { class: "sentence" }, text.split(rightToLeft).map((run, i) => (i % 2 ? el("bdi", null, run) : run)));

export const joined = (items, separator = ", ") => items.filter(Boolean).map((item, i) => [i > 0 && separator, item]);

const named = 3; // of many

// firstFew shows the first of total items, and says how many more there are.
export function firstFew(items, total, show, showRest = (text) => text) {
  const shown = items.slice(0, named), more = total - shown.length;
  return [joined(shown.map(show)), more > 0 && [shown.length > 0 && " and ", showRest(`${number(more)} more`)]];
}

// table lays rows out by columns of {title, cell, class}, and skips those that are
// false. On a phone each row is a block, in which a cell is labelled by its title.
export function table(columns, rows) {
  const shown = columns.filter(Boolean);
  return el("table", null,
    el("thead", null, el("tr", null, shown.map((c) => el("th", { scope: "col", class: c.class }, c.title)))),
    el("tbody", null, rows.map((row) => el("tr", null, shown.map((c) => el("td", { class: c.class, "data-title": c.title }, c.cell(row)))))));
}

// facts lists pairs of a name and a value, but for those without a value.
export const facts = (pairs) =>
  el("dl", { class: "facts" }, pairs.filter(([, value]) => value).map(([name, value]) => el("div", null, el("dt", null, name), el("dd", null, value))));

export const badge = (tone, label = words(tone)) => el("span", { class: `badge ${tone}` }, label);

export const tag = (label, hint) => el("span", { class: "flag", title: hint }, label);

export const id = (text) => el("span", { class: "id" }, visible(text));

export const deviceLink = (clientID) => el("a", { class: "id", href: href("device", { id: clientID }) }, visible(clientID));

export const namedDevice = ({ client_id, name }) => [deviceLink(client_id), name && el("div", { class: "name" }, visible(name))];

export const groupLink = (group) => group && el("a", { class: "group", href: href("", { group }) }, visible(group));

export const didYouMean = (near, link) => near?.length > 0 && ["Did you mean ", joined(near.map(link), " or "), "?"];
