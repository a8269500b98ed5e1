// Tells whatever is on show that the view, or the time zone, has changed. Nothing
// is rebuilt for that, so typed text and the focus stay where they are.

const changes = new EventTarget();

export const redraw = () => changes.dispatchEvent(new Event("redraw"));

// onRedraw calls draw now, and at each change until signal aborts.
export function onRedraw(signal, draw) {
  draw();
  changes.addEventListener("redraw", draw, { signal });
}
