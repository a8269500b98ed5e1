// Repeats a request, at a pace that keeps an open page cheap for the broker.

const restFactor = 20; // a request is followed by a rest of this many times its cost
const longestRest = 15000;
const settling = 200; // for the audit to catch up with a change

// poll runs load now, and again every so often, until signal aborts. It rests while
// the tab is hidden. load may return how many milliseconds of work it cost.
export function poll(signal, every, load) {
  let round, timer, running, hurried, restedAt;

  // now starts over, abandoning the run in progress.
  async function now() {
    stop();
    if (signal.aborted) return;
    const mine = (round = new AbortController()).signal;
    [running, hurried] = [true, false];
    const cost = await load(mine).catch((error) => void (mine.aborted || reportError(error)));
    if (mine.aborted) return;
    running = false;
    restedAt = performance.now() + rest(cost);
    schedule(hurried ? settling : every);
  }

  // soon brings the next run forward, as far as the cost of the last allows.
  function soon() {
    if (!running && !hurried) schedule(settling);
    hurried = true;
  }

  function schedule(pause) {
    clearTimeout(timer);
    if (!document.hidden) timer = setTimeout(now, Math.max(pause, restedAt - performance.now()));
  }

  function stop() {
    round?.abort();
    clearTimeout(timer);
  }

  signal.addEventListener("abort", stop);
  document.addEventListener("visibilitychange", () => document.hidden || now(), { signal });
  now();
  return { now, soon };
}

export const rest = (cost = 0) => Math.min(restFactor * cost, longestRest);
