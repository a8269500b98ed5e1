// What the fleet page is narrowed to. It lives in the address, so that it can
// be bookmarked, and is still there after a visit to a device.

const changes = new EventTarget();

export const filter = () => Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));

export function setFilter(change) {
  const query = new URLSearchParams(Object.entries({ ...filter(), ...change }).filter(([, value]) => value));
  history.replaceState(null, "", query.size ? `#/?${query}` : "#/");
  changes.dispatchEvent(new Event("change"));
}

export const onFilter = (signal, changed) => changes.addEventListener("change", changed, { signal });
