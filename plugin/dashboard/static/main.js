// Chooses the page. A page is a function that returns its elements, and keeps them
// fresh until its signal aborts. Its h1 names the tab.
import { path } from "./address.js";
import { advicePage } from "./advice.js";
import { alertsPage } from "./alerts.js";
import { dismiss } from "./confirm.js";
import { devicePage } from "./device.js";
import { el } from "./dom.js";
import { fleetPage } from "./fleet.js";
import { header } from "./header.js";
import { incidentPage } from "./incident.js";
import { incidentsPage } from "./incidents.js";
import { empty, title } from "./parts.js";
import { refusalsPage } from "./refusals.js";
import { reportPage } from "./report.js";
import { signIn } from "./signin.js";
import { link, onStatus, status } from "./status.js";

const pages = new Map(Object.entries({
  "": fleetPage, device: devicePage, incidents: incidentsPage, incident: incidentPage,
  alerts: alertsPage, refusals: refusalsPage, advice: advicePage, report: reportPage,
}));

const noPage = () => [title("No such page"), empty("", el("a", { href: "#/" }, "Go to the fleet"))];

const main = document.querySelector("main");
const forever = new AbortController().signal;
let page, audience;

function show() {
  page?.abort();
  page = new AbortController();
  dismiss();
  const draw = link === "locked" ? signIn : status ? (pages.get(path()) ?? noPage) : () => [];
  main.replaceChildren(...[draw(page.signal)].flat().filter(Boolean));
  document.title = [link !== "locked" && main.querySelector("h1")?.textContent, "keepwatch"].filter(Boolean).join(" · ");
  for (const a of document.querySelectorAll("header nav a")) a.ariaCurrent = a.hash === `#/${path()}` ? "page" : null;
  main.querySelector("#token")?.focus();

  // The panels are still empty, so the page is made tall enough to be scrolled as it was left.
  const top = (status && history.state?.top) ?? 0;
  main.style.minHeight = top ? `${top + innerHeight}px` : "";
  scrollTo(0, top);
}

header(forever);

// The page stays while the broker is out of reach. It is built again only for another caller.
onStatus(forever, () => {
  const next = link === "locked" ? link : status?.caller.role;
  if (next === audience) return;
  audience = next;
  show();
});

const keepPlace = () => history.replaceState({ top: scrollY }, "");
history.scrollRestoration = "manual";
addEventListener("click", (event) => event.target.closest("a") && keepPlace());
addEventListener("pagehide", keepPlace);

addEventListener("hashchange", () => {
  show();
  if (link !== "locked") main.focus({ preventScroll: true });
});

document.getElementById("skip").addEventListener("click", () => main.focus());

addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (!search || event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});
