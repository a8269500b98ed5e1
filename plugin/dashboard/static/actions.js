// What an admin can do. Each is a button, or nothing for other callers.
import { post } from "./api.js";
import { action } from "./confirm.js";
import { el } from "./dom.js";
import { count, visible } from "./format.js";
import { time } from "./time.js";

export const kick = ({ client_id }) => action({
  verb: "Kick", target: visible(client_id),
  warning: "This ends its session and publishes its will. It can connect again.",
  run: () => post("kick", { client_id }).then(() => `Kicked ${visible(client_id)}.`),
});

export const forget = ({ client_id }) => action({
  verb: "Forget", target: visible(client_id),
  warning: "It leaves the list of devices until it connects again. Its history stays in the audit.",
  run: () => post("forget", { client_id }).then(() => `Forgot ${visible(client_id)}.`),
});

export const closeIncident = ({ id, missing_count }) => action({
  verb: "Close", label: "Close incident", target: "this incident", key: `${id} ${missing_count}`,
  warning: `It ends now, with ${count(missing_count, "device")} still missing. They stay in the list of problems.`,
  run: () => post("close-incident", { id }).then(() => "Closed the incident."),
});

// muteTarget names what a mute, or a request for one, covers.
export function muteTarget({ client_id, group_name }) {
  if (client_id) return visible(client_id);
  return group_name ? `the group ${visible(group_name)}` : "every device";
}

const spans = [[1, "1 hour"], [2, "2 hours"], [8, "8 hours"], [24, "1 day"], [168, "7 days"]];

export const mute = (target, label) => action({
  verb: "Mute", label, target: muteTarget(target),
  warning: "No alert is sent meanwhile, and the time does not count against uptime.",
  fields: () => [
    el("label", null, "For", el("select", { name: "hours" }, spans.map(([value, label]) => el("option", { value }, label)))),
    el("label", null, "Reason", el("input", { name: "reason", maxlength: 200, autocomplete: "off" })),
  ],
  async run({ hours, reason }) {
    const { client_id, group_name: group } = target;
    const made = await post("mute", { client_id, group, all: !client_id && !group, for_ms: hours * 3600e3, reason });
    return `Muted ${muteTarget(target)} until ${time(made.ends_at)}.`;
  },
});

export const unmute = (m) => action({
  verb: "Unmute", target: muteTarget(m), key: m.id,
  warning: "This mute ends now. Problems that are still there can then raise alerts.",
  run: () => post("unmute", { id: m.id }).then(() => `Ended the mute of ${muteTarget(m)}.`),
});
