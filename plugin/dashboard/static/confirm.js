// Asks before an admin's action, carries it out, and shows what came of it.
import { Failure } from "./api.js";
import { el, update } from "./dom.js";
import { capital } from "./format.js";
import { sentence } from "./parts.js";
import { isAdmin, outdate } from "./status.js";

const outcome = document.getElementById("outcome");
const auditLag = 300; // after which the audit has the action

// dismiss takes away any question and outcome.
export function dismiss() {
  document.querySelector("dialog")?.remove();
  update(outcome);
}

// action returns a button, or nothing unless the caller is an admin. Its options are:
//   verb      the label of the button that confirms, and of this one unless label is given
//   target    what it acts on, in words; key tells it from other targets if those do not
//   warning   what will happen
//   fields    returns inputs for the dialog
//   run       is given their values, acts, and returns a sentence about the outcome
export const action = (options) =>
  isAdmin() && el("button", {
    type: "button", class: "action", value: `${options.verb} ${options.key ?? options.target}`,
    "aria-label": options.label ?? `${options.verb} ${options.target}`, click: () => confirm(options),
  }, options.label ?? options.verb);

function confirm({ verb, target, warning, fields, run }) {
  dismiss();
  const fault = el("p", { class: "refused", role: "alert" });
  const cancel = el("button", { type: "button", autofocus: !fields, click: () => dialog.close() }, "Cancel");
  const go = el("button", { class: "primary" }, verb);
  const dialog = el("dialog", { class: "card", "aria-labelledby": "question", close: () => dialog.remove() },
    el("form", { submit },
      el("h2", { id: "question" }, sentence(`${verb} ${target}?`)), el("p", null, warning), fields?.(), fault,
      el("div", { class: "buttons" }, cancel, go)));

  async function submit(event) {
    event.preventDefault();
    if (go.ariaDisabled) return;
    go.ariaDisabled = "true";
    update(fault);
    try {
      const done = await run(Object.fromEntries(new FormData(event.target)));
      dialog.close();
      tell(done);
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      const why = error.status ? `Not done. ${capital(error.message)}.` : "The broker did not answer, so this may or may not have been done.";
      if (dialog.isConnected) update(fault, why);
      else tell(`${verb} ${target}: ${why}`);
    }
    go.ariaDisabled = null;
    setTimeout(outdate, auditLag);
  }
  document.body.append(dialog);
  dialog.showModal();
}

// tell says nothing to someone who has signed out meanwhile.
const tell = (text) =>
  isAdmin() && update(outcome, sentence(text), el("button", { type: "button", click: () => update(outcome) }, "OK"));
