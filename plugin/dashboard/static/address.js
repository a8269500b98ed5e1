// The address holds the whole view: which page, what it is narrowed to, and how
// far each list is turned. So a view can be bookmarked, reloaded and returned to.
import { redraw } from "./redraw.js";

// The location changes a moment before hashchange says so. Until then the page on show
// is the old one, which must neither read the next page's view nor change it.
let shown = location.hash;
addEventListener("hashchange", () => (shown = location.hash));

const parts = () => /^#?\/?([^?]*)\??(.*)/s.exec(shown);

export const path = () => parts()[1];
export const view = () => Object.fromEntries(new URLSearchParams(parts()[2]));

// word reads a parameter that is one of the API's terms, however it was spelled.
export const word = (name) => (view()[name] ?? "").trim().toLowerCase().replace(/[ -]/g, "_");
export const flag = (name) => ["true", "1", "yes", "on"].includes(word(name));

// query leaves out empty values, and repeats a parameter for each of an array's.
export const query = (params) =>
  new URLSearchParams(Object.entries(params).flatMap(([name, value]) => [value].flat().filter(Boolean).map((v) => [name, v])));

export const href = (to, params = {}) => `#/${to}?${query(params)}`.replace(/\?$/, "");

// setView changes the view within its page, without adding to the browser's history.
export function setView(change) {
  if (shown !== location.hash) return;
  history.replaceState(history.state, "", href(path(), { ...view(), ...change }));
  shown = location.hash;
  redraw();
}
