// Talks to the broker. The token lasts as long as the tab.

const key = "keepwatch.token";

export const hasToken = () => sessionStorage.getItem(key) !== null;
export const setToken = (token) => (token ? sessionStorage.setItem(key, token) : sessionStorage.removeItem(key));

// get returns a route's answer. An array repeats its parameter, and an empty
// value is left out. An error has a code, and a status if the broker refused.
export async function get(route, params, signal) {
  const query = Object.entries(params).flatMap(([name, value]) => [value].flat().filter(Boolean).map((v) => [name, v]));
  let response, body;
  try {
    response = await fetch(`api/v1/${route}?${new URLSearchParams(query)}`, {
      headers: hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(key)}` } : {},
      signal: AbortSignal.any([signal, AbortSignal.timeout(route === "status" ? 5000 : 25000)]),
    });
    body = await response.json();
  } catch (cause) {
    throw Object.assign(new Error("no answer", { cause }), { code: "no_answer" });
  }
  if (!response.ok) throw Object.assign(new Error(), body.error, { status: response.status });
  return body;
}

// poll runs load now, and again a while after each run, until signal aborts. It
// rests while the tab is hidden. A failure is shown on node. The result starts
// over at once, abandoning the run in progress.
export function poll(signal, every, node, load) {
  let round, timer;
  async function run() {
    stop();
    round = new AbortController();
    const mine = round.signal, began = performance.now();
    try {
      await load(mine);
      delete node.dataset.error;
    } catch (error) {
      if (mine.aborted) return;
      if (error.code) node.dataset.error = `Could not refresh: ${error.message}`;
      else reportError(error);
    }
    // A costly question is asked less often, so that an open page stays cheap for the broker.
    const pause = Math.max(every, Math.min(20 * (performance.now() - began), 6 * every));
    if (!mine.aborted && !document.hidden) timer = setTimeout(run, pause);
  }
  function stop() {
    round?.abort();
    clearTimeout(timer);
  }
  signal.addEventListener("abort", stop);
  document.addEventListener("visibilitychange", () => document.hidden || run(), { signal });
  run();
  return run;
}
