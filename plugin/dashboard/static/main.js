// Chooses the page. A page is a list of panels, and a panel is a function that
// returns an element and keeps it fresh until its signal aborts.
import { setToken } from "./api.js";
import { chart } from "./chart.js";
import { devicePage } from "./device.js";
import { devices } from "./devices.js";
import { el } from "./dom.js";
import { toggleZone, visible, zone } from "./format.js";
import { incidents } from "./incidents.js";
import { locks } from "./locks.js";
import { signIn } from "./signin.js";
import { watchStatus } from "./status.js";
import { tiles } from "./tiles.js";

const main = document.querySelector("main");
const fleetPanels = [incidents, tiles, chart, locks, devices];
let page;

function show() {
  page?.abort();
  page = new AbortController();
  document.getElementById("zone").textContent = `Times in ${zone()}`;
  const [path, query] = location.hash.split("?");
  const id = path === "#/device" && new URLSearchParams(query).get("id");
  document.title = id ? `${visible(id)} · keepwatch` : "keepwatch";
  if (document.body.dataset.link === "locked") {
    main.replaceChildren(signIn(checkToken));
    main.querySelector("input").focus();
  } else if (id) {
    main.replaceChildren(...devicePage(page.signal, id));
  } else {
    main.replaceChildren(el("h1", { class: "unseen" }, "Fleet"), ...fleetPanels.map((panel) => panel(page.signal)));
  }
}

// What was on show stays there while the broker is out of reach.
const checkStatus = watchStatus((link) => link === "disconnected" || show());

function checkToken() {
  delete document.body.dataset.link;
  checkStatus();
}

addEventListener("hashchange", () => {
  show();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  document.getElementById("search")?.focus();
});

document.getElementById("zone").addEventListener("click", () => {
  toggleZone();
  show();
});

document.getElementById("sign-out").addEventListener("click", () => {
  setToken(null);
  checkToken();
});
