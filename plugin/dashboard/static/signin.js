// Asks for a token, and says what is wrong with one that does not work.
import { el, update } from "./dom.js";
import { capital } from "./format.js";
import { onStatus, tokenFault, useToken } from "./status.js";

const faults = {
  unknown: "The broker does not know that token. It is mistyped, or has been withdrawn.",
  withdrawn: "Your token has been withdrawn or replaced, so the broker no longer accepts it.",
};

function misspelling(token) {
  if (/^(Authorization:\s*)?Bearer\s/i.test(token)) return 'Enter the token alone, without "Bearer" in front of it.';
  if (!/^[!-~]+$/.test(token)) return "A token has only ASCII letters, digits and punctuation, and no spaces.";
}

export function signIn(signal) {
  const input = el("input", { id: "token", type: "password", required: true, autocomplete: "current-password", "aria-describedby": "fault" });
  const fault = el("p", { id: "fault", class: "refused", role: "alert" });
  let misspelt;

  const explain = () => update(fault, misspelt ?? (tokenFault && (faults[tokenFault] ?? `${capital(tokenFault)}. Use a read-only or an admin token.`)));
  function submit(event) {
    event.preventDefault();
    misspelt = misspelling(input.value.trim());
    if (!misspelt) useToken(input.value.trim());
    input.select();
    explain();
  }
  onStatus(signal, explain);
  return el("form", { class: "card sign-in", submit },
    el("h1", null, "This broker needs a token"),
    el("p", null, "A read-only one is enough to look. It is kept until you close this tab."),
    el("label", { for: "token" }, "Token"),
    input,
    fault,
    el("button", { class: "primary" }, "Sign in"));
}
