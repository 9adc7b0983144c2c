// The figures that every page draws on, and their recent past. The two are loaded apart, because the
// queues are known even while no collector is running.

import { get, session } from "./api.js";
import { sum } from "./format.js";
import { Poll } from "./live.js";

const KEPT_MS = 30 * 60_000;
/** Samples further apart than this have a gap between them: the tab was hidden, or the dispatcher away. */
export const GAP_MS = 15_000;
/** Over less time than this, a rate is mostly noise. */
const CLOSEST_MS = 1000;

/** Samples that outlast a reload. */
class History {
  constructor(name) {
    this.key = `jetjobs.${name}`;
    this.samples = JSON.parse(sessionStorage.getItem(this.key)) ?? [];
  }

  add(values) {
    const at = Date.now();
    if (at - this.samples.at(-1)?.at < CLOSEST_MS) return;
    this.samples = [...this.samples.filter((sample) => at - sample.at < KEPT_MS), { ...values, at }];
    sessionStorage.setItem(this.key, JSON.stringify(this.samples));
  }
}

const totals = new History("totals");
const loads = new History("loads");

export const stats = new Poll(async () => {
  if (session.locked) return null;
  const answer = await get("stats");
  totals.add(answer.totals);
  return answer;
});

export const queues = new Poll(async () => {
  if (session.locked) return null;
  const all = (await get("queues")).queues;
  if (all.every((queue) => queue.depth !== null)) {
    loads.add({ queued: sum(all.map((queue) => queue.depth)), running: sum(all.map((queue) => queue.running)) });
  }
  return all;
});

/** Jobs that are ready and running, over time. */
export const depth = () => loads.samples;

/** Jobs that reached each end state per second, over time. */
export function throughput() {
  return totals.samples.flatMap(({ at, ...now }, index) => {
    const before = totals.samples[index - 1];
    if (!before || at - before.at > GAP_MS) return [];
    const perSecond = ([state, total]) => [state, (Math.max(0, total - before[state]) * 1000) / (at - before.at)];
    return { ...Object.fromEntries(Object.entries(now).map(perSecond)), at };
  });
}
