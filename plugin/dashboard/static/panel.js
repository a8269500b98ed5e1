// A panel shows the answer to one question, and keeps it fresh. It makes the page's
// promise: what is shown answers the present question, and is current or says that
// it is not. A failure spoils only the panel that it happens to.
import { Failure, get } from "./api.js";
import { el, update } from "./dom.js";
import { capital } from "./format.js";
import { didYouMean, empty, groupLink } from "./parts.js";
import { poll, rest } from "./poll.js";
import { onRedraw } from "./redraw.js";
import { onCounts, onOutdated, roundTrip } from "./status.js";
import { asOf, now, time } from "./time.js";

const patience = 4000; // with a late answer, before the last one is marked as old
const seldom = 60e3; // between requests
const blink = 250; // for which the answer to another question may stay, dimmed

// panel returns {node, sync}. Its options are:
//   what     names the content in messages
//   ask      returns [route, params], or nothing if there is nothing to ask; call sync when that changes
//   draw     returns the content for an answer
//   asking   is told when the question changes
//   answered is told of each answer, for other panels that depend on it
//   refused  by error code, returns the content for a failure that is an answer of its own
//   every    milliseconds between requests
//   live     asks sooner when devices change their state
//   loading  the content until there is an answer
export function panel(signal, { what, ask, draw, asking, answered, refused = {}, every = 2000, live = false, loading = empty("", "Loading…") }) {
  const note = el("p", { class: "age" }), body = el("div"), node = el("div", { class: "panel" }, note, body);
  let question, content, readAt; // content draws the latest answer to question, if it has one
  let trouble, timer, lastTook;
  let dated; // the answer says when it was read, since the next will not come soon

  function paint() {
    const state = content ? (trouble ? "old" : "current") : trouble ? "failed" : "loading";
    node.dataset.state = state;
    node.removeAttribute("aria-busy");
    update(body, content ? asOf(readAt, content) : !trouble && loading);
    update(note, {
      old: () => `Not current: ${what} as of ${time(readAt)}. ${capital(trouble)}.`,
      failed: () => `Could not read ${what}. ${capital(trouble)}.`,
      current: () => dated && body.hasChildNodes() && `As of ${time(readAt)}`,
    }[state]?.(), trouble && el("button", { type: "button", value: "retry", click: () => polling.now() }, "Try again"));
  }

  function paintAfter(delay, why) {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || ((trouble = why), paint()), delay);
  }

  async function load(round) {
    const asked = ask(), began = performance.now();
    if (question !== JSON.stringify(asked ?? null)) {
      [question, content, trouble, lastTook] = [JSON.stringify(asked ?? null), null, null, 0];
      node.setAttribute("aria-busy", true);
      paintAfter(blink, null);
      asking?.();
    }
    try {
      const answer = asked && (await get(...asked, round));
      [content, trouble, readAt] = [() => asked && draw(answer), null, now()];
      if (asked) answered?.(answer);
    } catch (error) {
      if (round.aborted || !(error instanceof Failure)) throw error;
      const own = refused[error.code] ?? common[error.code];
      if (own) [content, trouble, readAt] = [() => own(error), null, now()];
      else trouble = error.message;
    }
    // One slow answer may be chance. Two say that the question is costly.
    const took = performance.now() - began, cost = Math.min(took, lastTook) - roundTrip;
    lastTook = took;
    clearTimeout(timer);
    if (!trouble) {
      dated = every >= seldom || rest(cost) > patience;
      paintAfter(Math.max(every, rest(cost)) + Math.max(0, cost) + patience, "waiting for the broker");
    }
    paint();
    return cost;
  }

  const polling = poll(signal, every, load);
  const sync = () => (question !== JSON.stringify(ask() ?? null) ? polling.now() : content && paint());
  onRedraw(signal, sync);
  onOutdated(signal, polling.now);
  if (live) onCounts(signal, polling.soon);
  return { node, sync };
}

const common = {
  no_audit: () => empty("No audit", "This broker keeps no audit."),
  unknown_group: (error) => empty("Not a known group", didYouMean(error.near, groupLink)),
  bad_request: (error) => empty("This address is not understood", `${capital(error.message)}. `, el("a", { href: "#/" }, "Go to the fleet")),
};
