// The connections that were refused, and the publishes that were denied.
import { searchBox, searched } from "./controls.js";
import { el } from "./dom.js";
import { number, visible } from "./format.js";
import { list } from "./list.js";
import { card, empty, id, namedDevice, quiet, table, title } from "./parts.js";
import { brokerColumn } from "./state.js";
import { ago } from "./time.js";

const reasons = {
  password: "Wrong user or password", certificate: "Certificate not trusted", tls: "TLS handshake failed", client_id: "Client id not allowed",
  protocol: "Not valid MQTT", proxy: "Bad PROXY header", limit: "Over a limit", timeout: "No CONNECT in time", hook: "Refused by a hook",
};

const columns = (what) => [
  { title: "Client", class: "lead text", cell: (r) => (r.mixed ? quiet("Many clients") : r.client_id ? namedDevice(r) : quiet("Not known")) },
  what,
  { title: "User name", class: "text", cell: (r) => visible(r.username) },
  { title: "Address", class: "text", cell: (r) => visible(r.remote_addr) },
  brokerColumn(),
  { title: "Times", class: "figures", cell: (r) => number(r.count) },
  { title: "First", class: "roomy", cell: (r) => ago(r.first_at) },
  { title: "Latest", cell: (r) => ago(r.last_at) },
];

const why = { title: "Why", class: "bare text", cell: (r) => [reasons[r.reason] ?? r.reason, r.detail && el("div", { class: "name" }, visible(r.detail))] };
const topic = { title: "Topic", class: "text", cell: (d) => id(d.topic) };

export function refusalsPage(signal) {
  const part = (route, heading, what, none) => card(heading,
    searchBox(signal, { id: route === "refusals" ? "search" : null, name: `${route}_of`, label: "Whole client id or name", page: route }),
    list(signal, {
      what: `the ${route}`, page: route, every: 5000,
      ask: () => [route, { client_id: searched(`${route}_of`) }],
      draw: (rows) => table(columns(what), rows),
      nothing: () => empty(searched(`${route}_of`) ? "None of this client" : none),
    }).node);
  return [
    title("Refusals"),
    part("refusals", "Refused connections", why, "No connection was refused"),
    part("denials", "Denied publishes", topic, "No publish was denied"),
  ];
}
