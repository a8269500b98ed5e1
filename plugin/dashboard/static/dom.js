// Builds and updates elements. A string always becomes text, never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter((c) => c != null && c !== false);

// el makes an element. An attribute whose value is a function is a listener.
export const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// update gives parent new children, touching only what differs, so that a
// refresh disturbs neither the focus nor a selection. Listeners are not moved.
export function update(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.getAttribute("href");
  patch(parent, fill(document.createDocumentFragment(), null, children));
  // The rows may have moved, and the focus belongs to the link, not to its place.
  if (focused) [...parent.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

function patch(node, model) {
  const have = [...node.childNodes], want = [...model.childNodes];
  have.slice(want.length).forEach((extra) => extra.remove());
  want.forEach((next, i) => {
    const old = have[i];
    if (!old) node.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old.cloneNode().isEqualNode(next.cloneNode())) patch(old, next);
    else old.replaceWith(next);
  });
}

export const card = (title, tools, ...body) =>
  el("section", { class: "card" }, el("div", { class: "card-head" }, el("h2", null, title), tools), body);

export const empty = (title, ...advice) => el("div", { class: "empty" }, el("strong", null, title), el("p", null, advice));

// table lays rows out by columns of {title, cell, class}.
export const table = (columns, rows) =>
  el("table", null,
    el("thead", null, el("tr", null, columns.map((c) => el("th", { scope: "col", class: c.class }, c.title)))),
    el("tbody", null, rows.map((row) => el("tr", null, columns.map((c) => el("td", { class: c.class }, c.cell(row)))))));
