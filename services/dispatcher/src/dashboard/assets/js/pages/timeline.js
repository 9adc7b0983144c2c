// A job's runs in order, each with a bar that places it in the job's life.

import { h } from "../dom.js";
import { clock, dateTime, duration, secondsBetween, words } from "../format.js";
import { badge, muted } from "../ui/parts.js";

const NO_ATTEMPT_USED = {
  handed_back: "The worker was stopped. No attempt was used.",
  snoozed: "The handler asked to be called later. No attempt was used.",
  lease_lost: "The worker died or lost touch with the broker. No attempt was used.",
};

export function timeline(job) {
  const life = Math.max(secondsBetween(job.created_at, job.finished_at ?? undefined), 0.001);
  const share = (seconds) => `${Math.min(100, Math.max(0, (seconds / life) * 100))}%`;

  function run({ number, worker, started_at, finished_at, outcome, error }, index) {
    const isRunning = !outcome && job.state === "running";
    const tone = outcome ?? (isRunning ? "running" : "unknown");
    const took = started_at && (finished_at || isRunning) ? secondsBetween(started_at, finished_at ?? undefined) : null;
    const readySince = index === 0 ? job.created_at : job.attempts[index - 1].finished_at;
    const notes = [
      took !== null && `Ran for ${duration(took)}`,
      readySince && started_at && `waited ${duration(secondsBetween(readySince, started_at))} before`,
      worker && `worker ${worker}`,
    ];
    return step(
      tone,
      [h("strong", `Attempt ${number}`), badge(tone)],
      started_at,
      h("p.muted", notes.filter(Boolean).join(" · ")),
      NO_ATTEMPT_USED[outcome] && h("p.muted", NO_ATTEMPT_USED[outcome]),
      took !== null &&
        h("div.span", { vars: { from: share(secondsBetween(job.created_at, started_at)), length: share(took) } }),
      error && h("pre.error", { tabindex: 0 }, error),
    );
  }

  return h(
    "ol.timeline",
    step("queued", h("strong", "Submitted"), job.created_at),
    job.attempts.map(run),
    job.run_at && step("scheduled", muted(job.state === "retrying" ? "Next attempt due" : "Due"), job.run_at),
    job.finished_at && step(job.state, h("strong", words(job.state)), job.finished_at),
  );
}

function step(tone, title, time, ...content) {
  const isToday = time && new Date(time).toDateString() === new Date().toDateString();
  const stamp = time && h("time.muted", { datetime: time, title: time }, isToday ? clock(time) : dateTime(time));
  return h("li", { "data-tone": tone }, h("header", title, stamp), content);
}
