// A list that is shown a page at a time. The address holds the cursor of each page
// up to the present one, so that Previous works after a reload too.
import { setView, view } from "./address.js";
import { el, reveal, update } from "./dom.js";
import { number } from "./format.js";
import { panel } from "./panel.js";

// list returns a panel with buttons to turn its pages. Beside a panel's options:
//   page     the parameter of the address that holds the cursors
//   limit    rows to a page
//   draw     returns the content for the items of a page, and the whole answer
//   nothing  returns the content if there are none
//   select   for a route without pages, returns the items to cut pages from
//   cursor   returns the cursor to keep, given an answer's next
export function list(signal, { page = "page", limit = 25, ask, draw, nothing, select, cursor = (next) => next, ...options }) {
  const cursors = () => view()[page]?.split(".") ?? [];
  const turn = (to) => setView({ [page]: to.join(".") });
  const paged = ([route, params]) => [route, select ? params : { ...params, cursor: cursors().at(-1), limit }];

  function cut(items) {
    const from = cursors().length * limit;
    return { items: items.slice(from, from + limit), next: items.length > from + limit ? String(from + limit) : null, total: items.length };
  }

  // The buttons outlast the rows, and are never disabled outright, so they keep the keyboard's focus.
  let shown = null; // the page that answers the present question, once it has come
  const range = el("span", { class: "quiet", role: "status" });
  const back = el("button", { type: "button", click: () => cursors().length && readOn(cursors().slice(0, -1)) }, "Previous");
  const forward = el("button", { type: "button", click: () => shown?.next && readOn([...cursors(), cursor(shown.next)]) }, "Next");
  const pager = el("nav", { class: "card-foot pager", "aria-label": `Pages of ${options.what}`, hidden: true }, range, back, forward);

  function readOn(to) {
    turn(to);
    reveal(rows.node.closest(".card"));
  }

  function showPager(found) {
    shown = found;
    const before = cursors().length * limit;
    update(range, found && [`${number(before + 1)}–${number(before + found.items.length)}`, found.total && ` of ${number(found.total)}`]);
    back.ariaDisabled = String(before === 0);
    forward.ariaDisabled = String(!found?.next);
    pager.hidden = before === 0 && !found?.next && !(found === null && pager.contains(document.activeElement));
  }

  function drawPage(answer) {
    const found = select ? cut(select(answer.items)) : answer;
    showPager(found);
    if (found.items.length) return draw(found.items, answer);
    if (!cursors().length) return nothing(answer);
    queueMicrotask(() => signal.aborted || turn(cursors().slice(0, -1))); // the list has shrunk
  }

  const rows = panel(signal, { ...options, ask: () => paged(ask()), asking: () => showPager(null), draw: drawPage });
  rows.node.append(pager);
  return rows;
}
