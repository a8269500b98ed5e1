// Builds and updates elements. A string always becomes text, never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter((c) => c != null && c !== false && c !== "");

// el makes an element. An attribute whose value is a function is a listener.
export const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// reveal scrolls to the top of node, unless that and a little more are in sight.
export function reveal(node) {
  const { top } = node.getBoundingClientRect();
  if (top < 0 || top > innerHeight - 150) node.scrollIntoView();
}

// keyOf tells a link or a button from the others around it.
const keyOf = (control) => control.getAttribute("href") ?? control.getAttribute("value");

// update gives parent new children, touching only what differs, so that a refresh
// disturbs neither the focus nor a selection. Listeners are not moved, so buttons
// that do different things must differ in their value.
export function update(parent, ...children) {
  const focused = document.activeElement, key = parent.contains(focused) && keyOf(focused);
  patch(parent, fill(document.createDocumentFragment(), null, children));
  // The rows may have moved, and the focus belongs to the control, not to its place.
  if (key && !focused.isConnected) [...parent.querySelectorAll("a, button")].find((c) => keyOf(c) === key)?.focus({ preventScroll: true });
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
