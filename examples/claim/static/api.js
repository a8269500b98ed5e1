const timeout = 4_000;

// call returns the API's answer, which has an error if it is no success.
async function call(route, body) {
  // With keepalive, a release outlives the tab that sends it.
  const post = body && { method: "POST", body: JSON.stringify(body), keepalive: true };
  try {
    const response = await fetch(`api/v1/${route}`, { ...post, signal: AbortSignal.timeout(timeout) });
    return response.status === 204 ? {} : await response.json();
  } catch {
    return { error: { code: "unavailable", message: "Cannot reach the server." } };
  }
}

export const list = (prefix) => call(`locks?prefix=${encodeURIComponent(prefix)}`);

export const act = (action, { name, owner }, rest) => call(`locks/${encodeURIComponent(name)}/${action}`, { owner, ...rest });
