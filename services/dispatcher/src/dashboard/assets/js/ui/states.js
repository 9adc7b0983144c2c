// What is shown in place of content: nothing yet, nothing at all, or why not.

import { ApiError, session, signOut } from "../api.js";
import { h } from "../dom.js";
import { refresh } from "../live.js";
import { icon } from "./icons.js";
import { button } from "./parts.js";

const FAILURES = {
  0: ["alert", "Cannot reach the dispatcher", "This page keeps trying."],
  400: ["search", "That cannot be looked up"],
  403: ["lock", "Not allowed"],
  404: ["search", "Not found", "Jobs are removed when their retention ends, and when they are purged."],
  503: ["alert", "Not available just now", "This page keeps trying."],
};

const paragraph = (part) => part && h("p", part);

export const empty = (symbol, title, ...explanation) =>
  h("div.empty", icon(symbol), h("h2", title), explanation.map(paragraph));

export const emptyCard = (...parts) => h("section.card", empty(...parts));

export const command = (text) => h("code.command", text);

export const notice = (tone, symbol, title, ...text) =>
  h("div.notice", { key: title, "data-tone": tone }, icon(symbol), h("p", h("strong", title), " ", text));

export const warning = (...parts) => notice("warning", ...parts);

function failure(error) {
  if (!(error instanceof ApiError)) console.error(error);
  const [symbol, title, advice] = FAILURES[error.status] ?? ["alert", "Something went wrong"];
  const remedy =
    error.status === 403 && session.token
      ? button("lock", "Use another token", signOut)
      : button("replay", "Try again", refresh);
  return h("div.failure", { role: "alert" }, empty(symbol, title, error.message, advice, remedy));
}

/** The view of what a poll has loaded. When it stops working, the last view stays, marked as old. */
export function loaded({ data, error }, view) {
  if (!data) return error ? failure(error) : h("p.loading", "Loading…");
  const title = error?.status === 400 ? "That search was refused." : "This is out of date.";
  return [error && warning("alert", title, error.message), view(data)];
}
