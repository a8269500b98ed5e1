const ttl = 10_000, heartbeat = 5_000;
const margin = 2_000; // we let go this long before the group can be someone else's

const owner = document.getElementById("owner"), notice = document.getElementById("notice");
const rows = document.querySelectorAll("li");
const nameOf = (row) => `group/${row.id}`;

let mine = null; // our grant, and when we last asked for it with success
let held = []; // everyone's

// call returns the API's answer, which has an error if it is no success.
async function call(route, body) {
  // With keepalive, a release outlives the tab that sends it.
  const post = body && { method: "POST", body: JSON.stringify(body), keepalive: true };
  try {
    const response = await fetch(`api/v1/${route}`, { ...post, signal: AbortSignal.timeout(margin) });
    return response.status === 204 ? {} : await response.json();
  } catch {
    return { error: { message: "The server is not answering." } };
  }
}

const act = (action, { name, owner }, rest) => call(`locks/${encodeURIComponent(name)}/${action}`, { owner, ...rest });

async function claim(name) {
  const asked = Date.now();
  const grant = await act("acquire", { name, owner: owner.value }, { ttl_ms: ttl });
  if (grant.error) {
    notice.textContent = grant.error.holder ? `${grant.error.holder.owner} was quicker.` : grant.error.message;
  } else {
    release(); // one group at a time
    mine = { ...grant, asked };
  }
}

function release(why = "") {
  const old = mine;
  mine = null;
  notice.textContent = why;
  return old && act("release", old, { token: old.token });
}

async function beat(grant) {
  const asked = Date.now();
  if (asked - grant.asked > ttl - margin) return release("You lost your claim: no heartbeat got through.");
  if (Math.round((asked - grant.asked) / 1000) < heartbeat / 1000) return;
  const { error } = await act("renew", grant, { token: grant.token });
  if (!error) grant.asked = Math.max(grant.asked, asked);
  else if (error.code === "lost" && grant === mine) release("You lost your claim.");
}

async function refresh() {
  show();
  held = (await call("locks?prefix=group/")).items ?? held;
  show();
}

function show() {
  for (const row of rows) {
    const yours = mine?.name === nameOf(row), holder = held.find((lock) => lock.name === nameOf(row));
    const [, state, button] = row.children;
    row.className = yours ? "yours" : holder ? "taken" : "free";
    state.textContent = yours ? "Yours" : holder ? `Taken by ${holder.owner}` : "Free";
    button.textContent = yours ? "Release" : "Claim";
    button.disabled = !yours && Boolean(holder);
  }
}

for (const row of rows) {
  row.querySelector("button").onclick = async () => {
    if (mine?.name === nameOf(row)) await release();
    else if (owner.reportValidity()) await claim(nameOf(row));
    refresh();
  };
}
new Worker("tick.js").onmessage = () => {
  if (mine) beat(mine);
  refresh();
};
addEventListener("pagehide", () => release());
owner.value ||= `Guest ${Math.floor(Math.random() * 900) + 100}`;
refresh();
