// The page of one device: why it is as it is, and its history.
import { get, poll } from "./api.js";
import { card, el, empty, table, update } from "./dom.js";
import { ago, badge, deviceLink, duration, flags, number, offset, time, visible, words } from "./format.js";
import { brokerColumn, lastHeard, lastStatus } from "./status.js";
import { legend, timelines } from "./strip.js";

const sessionColumns = () => [
  { title: "Connected", class: "instant", cell: (s) => time(s.connected_at) },
  { title: "Lasted", class: "wide", cell: (s) => (s.end_reason ? duration(s.duration_ms) : ago(s.connected_at, " so far")) },
  { title: "Ended by", cell: (s) => (s.end_reason ? words(s.end_reason) : el("span", { class: "badge online" }, "Still open")) },
  ...brokerColumn("short"),
  { title: "Address", class: "wide", cell: (s) => visible(s.remote_addr) },
  { title: "Keepalive", class: "short roomy", cell: (s) => (s.keepalive_s ? `${number(s.keepalive_s)} s` : "None") },
  { title: "Limit", class: "short roomy", cell: (s) => (s.timeout_ms ? duration(s.timeout_ms) : "None") },
  { title: "MQTT", class: "short roomy", cell: (s) => s.protocol },
];

const facts = (pairs) =>
  el("dl", { class: "facts" }, Object.entries(pairs).map(([name, value]) => el("div", null, el("dt", null, name), el("dd", null, value || "–"))));

// percent rounds down, so that only a device without an outage shows 100.
const percent = (share) => `${number(Math.floor(share * 1e4) / 100)}%`;

const paragraphs = (sentences) => el("div", { class: "card-body why" }, sentences.map((s) => el("p", null, s)));

function story({ device, sentences, sessions }, uptime, strip) {
  return [
    card("Why", null,
      paragraphs(sentences),
      facts({
        Name: visible(device.name ?? ""),
        "Last heard": lastHeard(device),
        ...(lastStatus()?.shared && { Broker: visible(device.node ?? "") }),
        Address: visible(device.remote_addr ?? ""),
        Group: visible(device.group_name ?? ""),
        "User name": visible(device.username ?? ""),
      })),
    card("Last 24 hours", legend(),
      el("div", { class: "card-body day" }, strip,
        el("div", { class: "axis" }, ["24 h ago", "18 h", "12 h", "6 h", "now"].map((t) => el("span", null, t)))),
      facts({
        "Uptime, 7 days": uptime.share !== null && percent(uptime.share),
        Outages: number(uptime.outages),
        "Longest outage": uptime.outages && duration(uptime.longest_outage_ms),
        "Uncertain downtime": uptime.uncertain_ms && duration(uptime.uncertain_ms),
        "Broker downtime": uptime.broker_down_ms && duration(uptime.broker_down_ms),
      })),
    card("Recent sessions", null,
      sessions.length ? table(sessionColumns(), sessions) : empty("No sessions", device.last_seen_at ? "They are older than the audit keeps." : "It has never connected.")),
  ];
}

export function devicePage(signal, client_id) {
  const state = el("span");
  const body = el("div", { class: "stack" });
  poll(signal, 2000, body, async (signal) => {
    try {
      const why = await get("why", { client_id, utc_offset: offset() }, signal);
      if (!why.device) { // it was only ever refused, and has no history
        update(state);
        update(body, card("Why", null, paragraphs(why.sentences)));
        return;
      }
      const [uptime, strip] = await Promise.all([get("uptime", { client_id }, signal), timelines([client_id], signal)]);
      update(state, badge(why.device.state), " ", flags(why.device));
      update(body, story(why, uptime, strip(client_id)));
    } catch (error) {
      if (error.code !== "unknown_device") throw error;
      const near = error.near?.map((id, i) => [i > 0 && " or ", deviceLink(id)]);
      update(state);
      update(body, el("div", { class: "card" }, empty("Not a known device", near ? ["Did you mean ", near, "?"] : "No client has connected with this id.")));
    }
  });
  return [
    el("a", { href: "#/" }, "← All devices"),
    el("div", { class: "title" }, el("h1", { class: "id" }, visible(client_id)), state),
    body,
  ];
}
