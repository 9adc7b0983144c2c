// Why a job is not running.

import { h } from "../dom.js";
import { count, dateTime, duration, plural, relative, secondsBetween } from "../format.js";
import { queues } from "../pulse.js";
import { href } from "../route.js";
import { notice } from "../ui/states.js";

const OVERDUE_SECONDS = 10;

export const isWaiting = ({ state }) => ["scheduled", "queued", "retrying"].includes(state);

/** A notice for each thing that holds the job back. `workers` is null where they could not be listed. */
export function whyWaiting(job, workers) {
  const queue = queues.data?.find(({ name }) => name === job.queue);
  const takers = workers?.filter((worker) => !worker.stopping && worker.queues.includes(job.queue));
  const reasons = [
    dueTime(job),
    ...obstacles(job, queue, takers),
    ...(job.state === "queued" ? limits(queue, takers) : []),
  ];
  return reasons.some(Boolean) ? reasons : notice("queued", "clock", "It is waiting its turn.", backlog(queue));
}

const link = (section, text) => h("a", { href: href(section) }, text);

function dueTime({ state, run_at }) {
  if (!run_at) return null;
  if (secondsBetween(run_at) > OVERDUE_SECONDS) {
    return notice(
      "queued",
      "clock",
      "Its time has come.",
      `It was due ${relative(run_at)}, and no worker has started it yet.`,
    );
  }
  const title = state === "retrying" ? "It is backing off after a failure." : "It is not due yet.";
  return notice(state, "clock", title, `It is due ${relative(run_at)}, at ${dateTime(run_at)}.`);
}

/** What will not pass by itself. */
function obstacles(job, queue, takers) {
  return [
    queue?.paused &&
      notice(
        "warning",
        "pause",
        "Its queue is paused.",
        `Nothing in ${job.queue} starts until it is resumed. `,
        link("queues", "Go to the queues"),
      ),
    takers?.length === 0 &&
      notice(
        "warning",
        "workers",
        "No worker takes from its queue.",
        `Add ${job.queue} to worker.queues, or start a worker. `,
        link("workers", "See the workers"),
      ),
    takers?.length > 0 &&
      !takers.some((worker) => worker.kinds.includes(job.kind)) &&
      notice(
        "warning",
        "workers",
        "No worker knows its kind.",
        `Its attempts will fail until a worker of ${job.queue} has a handler for ${job.kind}.`,
      ),
  ];
}

function limits(queue, takers) {
  if (!queue || queue.paused || takers?.length === 0) return [];
  const { concurrency, running, rate } = queue;
  return [
    concurrency &&
      running >= concurrency &&
      notice(
        "queued",
        "queues",
        "Its queue is at its concurrency limit.",
        `At most ${plural(concurrency, "job")} may run at once. `,
        backlog(queue),
      ),
    rate &&
      notice("queued", "queues", "Its queue has a rate limit.", `Jobs start at no more than ${rate}. `, backlog(queue)),
    takers?.every((worker) => worker.running >= worker.concurrency) &&
      notice("queued", "workers", "Every worker is busy.", "It starts when a slot is free. ", backlog(queue)),
  ];
}

const backlog = (queue) =>
  queue?.depth > 0 &&
  `${count(queue.depth)} ready in ${queue.name}; the oldest has waited ${duration(queue.oldest_age_seconds)}.`;
