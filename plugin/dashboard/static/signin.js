// Asks for a token.
import { hasToken, setToken } from "./api.js";
import { el } from "./dom.js";

export function signIn(submitted) {
  const input = el("input", { id: "token", type: "password", required: true, autocomplete: "current-password", pattern: "\\s*[!-~]+\\s*" });
  const submit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    submitted();
  };
  return el("form", { class: "card sign-in", submit },
    el("h1", null, "This broker needs a token"),
    el("p", null, "A read-only one is enough. It is kept until you close this tab."),
    el("label", { for: "token" }, "Token"),
    input,
    hasToken() && el("p", { class: "refused", role: "alert" }, "The broker did not accept that token."),
    el("button", { class: "primary" }, "Sign in"));
}
