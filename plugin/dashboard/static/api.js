// Talks to the broker. The token lasts as long as the tab.
import { query } from "./address.js";

const key = "keepwatch.token";

export const hasToken = () => sessionStorage.getItem(key) !== null;
export const setToken = (token) => (token ? sessionStorage.setItem(key, token) : sessionStorage.removeItem(key));

// A Failure is a request that came to nothing. It has a status if the broker answered.
export class Failure extends Error {}

// send returns the answer as read reads it, or throws a Failure. The broker gives
// up on a query after 20 s, and the default timeout leaves it time to say so.
async function send(url, { signal, timeout = 25000, read = (response) => response.json(), ...init }) {
  let response, body;
  try {
    response = await fetch(`api/v1/${url}`, {
      ...init,
      headers: hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(key)}` } : {},
      signal: AbortSignal.any([signal, AbortSignal.timeout(timeout)].filter(Boolean)),
    });
    body = await (response.ok ? read(response) : response.json());
    signal?.throwIfAborted(); // an answer that had all but come is abandoned too
  } catch (cause) {
    throw new Failure("the broker is not answering", { cause });
  }
  if (!response.ok) throw Object.assign(new Failure(`status ${response.status}`), body?.error, { status: response.status });
  return body;
}

// A browser opens six connections to a server. Queries take at most five, so that
// those which hang cannot hold up the status, and make a live broker seem gone.
const waiting = [];
let free = 5;

async function inTurn(request) {
  if (free-- <= 0) await new Promise((resolve) => waiting.push(resolve));
  try {
    return await request();
  } finally {
    free++;
    waiting.shift()?.();
  }
}

export const getStatus = (signal) => send("status", { signal, timeout: 5000 });

export const get = (route, params, signal) => inTurn(() => send(`${route}?${query(params)}`, { signal }));

export const getFile = (route, params, signal) => send(`${route}?${query(params)}`, { signal, read: (response) => response.blob() });

export const post = (route, body) =>
  send(route, { method: "POST", body: JSON.stringify(body), read: (response) => (response.status === 204 ? null : response.json()) });
