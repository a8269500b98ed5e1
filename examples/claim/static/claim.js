import { act, list } from "./api.js";

const ttl = 10_000, heartbeat = 5_000;
const margin = 2_000; // we let go this long before the group can be someone else's
const maxAge = 4_000; // of a list that is shown as current
const doubleClick = 500;

const [owner, notice, away] = ["owner", "notice", "away"].map((id) => document.getElementById(id));
const rows = document.querySelectorAll("li");
const nameOf = (row) => `group/${row.id}`;

const same = (a, b) => a.token === b.token;

let mine = null; // our grant, and when we last asked for it with success
let wanted = null; // our request, until the server has answered it
let seen = null; // the latest answer about everyone's grants, and when it came
let asking = false, reading = false;
let lastClick = {};

function claim(name) {
  wanted = { name, owner: owner.value.trim(), id: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  notice.textContent = "";
  ask();
}

// ask sends the request, which may have been granted already. A repeat has the same
// id, so it gets that grant instead of finding the group taken.
async function ask() {
  if (asking) return;
  asking = true;
  const asked = Date.now();
  const grant = await act("acquire", wanted, { ttl_ms: ttl, request_id: wanted.id });
  asking = false;
  if (grant.error?.code === "unavailable") return;
  wanted = null;
  if (grant.error) {
    notice.textContent = grant.error.holder ? `${grant.error.holder.owner} was quicker.` : grant.error.message;
  } else {
    release(); // one group at a time
    mine = { ...grant, asked };
  }
  show();
  read();
}

function release(why = "") {
  const old = mine;
  mine = null;
  notice.textContent = why;
  if (!old) return;
  if (seen?.items) seen.items = seen.items.filter((lock) => !same(lock, old));
  act("release", old, { token: old.token });
}

async function beat(grant) {
  const asked = Date.now();
  if (asked - grant.asked > ttl - margin) return release("You lost your claim: no heartbeat got through.");
  if (Math.round((asked - grant.asked) / 1000) < heartbeat / 1000) return;
  const { error } = await act("renew", grant, { token: grant.token });
  if (!error) grant.asked = Math.max(grant.asked, asked);
}

// read fetches everyone's grants. One that we had before we asked must be among them.
async function read() {
  if (reading) return;
  reading = true;
  const expected = mine;
  seen = { ...await list("group/"), at: Date.now() };
  reading = false;
  if (mine && mine === expected && seen.items?.every((lock) => !same(lock, mine))) release("You lost your claim.");
  show();
}

// describe returns the state of a group, as a class and in words. held is null if
// the server cannot be asked.
function describe(name, held) {
  if (mine?.name === name) return ["yours", held ? "Yours" : "Yours, but unconfirmed"];
  if (wanted?.name === name) return ["unknown", "Claiming…"];
  if (!held) return ["unknown", "Unknown"];
  const holder = held.find((lock) => lock.name === name);
  return holder ? ["taken", `Taken by ${holder.owner}`] : ["free", "Free"];
}

function show() {
  const held = seen?.items && Date.now() - seen.at < maxAge ? seen.items : null;
  away.hidden = Boolean(held);
  for (const row of rows) {
    const [, state, button] = row.children, [kind, text] = describe(nameOf(row), held);
    row.className = kind;
    state.textContent = text;
    button.textContent = kind === "yours" ? "Release" : "Claim";
    button.disabled = kind !== "yours" && (kind !== "free" || Boolean(wanted));
  }
}

for (const row of rows) {
  row.querySelector("button").onclick = ({ timeStamp }) => {
    if (lastClick.row === row && timeStamp - lastClick.timeStamp < doubleClick) return;
    lastClick = { row, timeStamp };
    if (mine?.name === nameOf(row)) release();
    else if (owner.reportValidity()) claim(nameOf(row));
    show();
  };
}
new Worker("tick.js").onmessage = () => {
  if (mine) beat(mine);
  if (wanted) ask();
  read();
  show();
};
addEventListener("pagehide", () => release());

// Each tab has a name of its own, which outlasts a reload.
owner.value = sessionStorage.owner ??= `Guest ${Math.floor(Math.random() * 900) + 100}`;
owner.oninput = () => sessionStorage.owner = owner.value;
read();
