// Asks for a token.

import { session } from "../api.js";
import { h } from "../dom.js";
import { refresh } from "../live.js";
import { field } from "../ui/actions.js";
import { icon } from "../ui/icons.js";

export function signIn() {
  const input = h("input", {
    type: "password",
    name: "token",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    autocomplete: "current-password",
  });
  return h(
    "form.sign-in.card",
    { onsubmit },
    icon("lock"),
    h("h1", "Sign in"),
    h(
      "p.muted",
      "This dispatcher asks for a token from its [auth] settings. A read token shows everything, and an admin token can also make changes.",
    ),
    field("Token", input, "It is kept in this tab until you close it."),
    session.token && h("p.form-error", { role: "alert" }, "That token is not known."),
    h("button.button.primary", { type: "submit" }, "Sign in"),
  );
}

function onsubmit(event) {
  event.preventDefault();
  const form = event.currentTarget;
  session.use(form.elements.token.value.trim());
  form.reset();
  refresh();
}
