// A page of jobs, and the way to the next.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, duration, secondsBetween } from "../format.js";
import { href } from "../route.js";
import { filterOf } from "./filters.js";
import { badge, jobLink, meter, muted, table, when } from "./parts.js";

const PAGE_SIZE = 50;
const MAX_ERROR_CHARS = 300;

export const loadJobs = (query, state) => get("jobs", { ...filterOf(query), state, cursor: query.cursor, limit: PAGE_SIZE });

export function jobTable({ jobs, next }, { section, query }) {
  const columns = [
    ["Job", jobLink, "lead"],
    ["State", (job) => badge(job.state)],
    ["Queue", (job) => job.queue],
    ["Detail", detail, "fill"],
    ["Runs", (job) => count(job.attempts.length), "number"],
    ["Took", took, "number"],
    ["Submitted", (job) => when(job.created_at), "number"],
  ];
  const turn = (text, cursor) => h("a.button", { key: text, href: href(section, { ...query, cursor }) }, text);
  const pager = h(
    "footer.pager",
    muted("Newest first. The list holds still while you point at it."),
    h("div.actions", query.cursor && turn("Newest", null), next && turn("Older", next)),
  );
  return [table(jobs, (job) => job.id, columns, { class: "holds" }), pager];
}

function detail({ state, error, progress, run_at, key }) {
  if (state === "running" && progress) return h("span.inline", meter(progress.fraction, "Progress"), muted(progress.message));
  if (state === "scheduled") return muted("Due ", when(run_at));
  // A traceback says what happened on its last line.
  if (error) return h("code.clip", { title: error.slice(-MAX_ERROR_CHARS) }, error.trim().split("\n").at(-1).slice(0, MAX_ERROR_CHARS));
  return key && h("span.clip.muted", `Key ${key}`);
}

function took({ state, attempts }) {
  const { started_at, finished_at } = attempts.at(-1) ?? {};
  const isKnown = started_at && (finished_at || state === "running");
  return isKnown ? duration(secondsBetween(started_at, finished_at ?? undefined)) : muted("–");
}
