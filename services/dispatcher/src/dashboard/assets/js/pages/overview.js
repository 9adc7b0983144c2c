// The pipeline at a glance.

import { h } from "../dom.js";
import { compact, count, duration, plural, words } from "../format.js";
import { depth, queues, stats, throughput } from "../pulse.js";
import { href } from "../route.js";
import { chart } from "../ui/chart.js";
import { card, heading, link, table, tabs } from "../ui/parts.js";
import { loaded, warning } from "../ui/states.js";
import { STATES } from "./jobs.js";
import { loadColumns } from "./queues.js";

const MINUTES = [2, 10, 30];
const BUSIEST = 8;
const NOTABLE_LAG_SECONDS = 5;

export const overview = {
  title: "Overview",
  view(_, { query }) {
    const minutes = MINUTES.find((choice) => `${choice}m` === query.last) ?? MINUTES[0];
    const span = minutes * 60_000;
    const spans = MINUTES.map((choice) => [`${choice}m`, href("", { last: `${choice}m` }), choice === minutes]);
    const ended = Object.entries({ succeeded: "Succeeded", dead: "Dead", cancelled: "Cancelled" });
    const open = Object.entries({ queued: "Ready", running: "Running" });
    return [
      heading("Overview", "What the pipeline is doing right now.", tabs("Time shown", spans)),
      loaded(queues, (all) => [
        warnings(all),
        h("div.tiles", STATES.map(tile)),
        h(
          "div.charts",
          chart({ title: "Throughput", unit: "jobs per second", samples: throughput(), series: ended, span }),
          chart({ title: "Depth", unit: "jobs", samples: depth(), series: open, span }),
        ),
        busiest(all),
      ]),
    ];
  },
};

const nameOf = (queue) => queue.name;

function tile(state) {
  const jobs = stats.error ? undefined : stats.data?.counts[state];
  const figure = jobs >= 1e6 ? compact(jobs) : count(jobs);
  return h(
    "a.tile",
    { href: href("jobs", { state }), "data-tone": state },
    h("span", words(state)),
    h("strong", figure),
  );
}

function warnings(all) {
  const unserved = all.filter((queue) => queue.depth > 0 && queue.workers === 0 && !queue.paused).map(nameOf);
  const blocked = all.filter((queue) => queue.blocked_keys > 0);
  const { collector_lag: lag, set_aside: setAside, lost } = stats.data ?? {};
  return [
    stats.error && !queues.error && warning("alert", "Counts are not available.", stats.error.message),
    lost > 0 &&
      warning(
        "alert",
        "Jobs were lost.",
        `The broker no longer holds ${plural(lost, "job")}, which may or may not have run. `,
        link("Replay or purge them", "dead", { reason: "lost" }),
      ),
    unserved.length > 0 &&
      warning(
        "workers",
        "Jobs have no worker.",
        `None takes from ${unserved.join(", ")}. `,
        link("See the workers", "workers"),
      ),
    blocked.length > 0 &&
      warning(
        "alert",
        "Ordering keys are blocked.",
        "Dead jobs hold up later ones in ",
        blocked.map(({ name }, index) => [index > 0 && ", ", link(name, `queues/${name}`)]),
        ".",
      ),
    lag?.seconds >= NOTABLE_LAG_SECONDS &&
      warning("clock", "The collector is behind.", `Counts and jobs are ${duration(lag.seconds)} old.`),
    setAside > 0 &&
      warning(
        "alert",
        "Events were set aside.",
        `The collector could not store ${plural(setAside, "event")}. Its log says why.`,
      ),
  ];
}

function busiest(all) {
  // Chosen by load but listed by name, so that rows do not trade places all the time.
  const chosen = new Set(all.toSorted((a, b) => b.depth + b.running - a.depth - a.running).slice(0, BUSIEST));
  const kept = (state) => (queue) =>
    h("a.plain", { href: href("jobs", { state, queue: queue.name }) }, count(stats.data?.queues[queue.name]?.[state]));
  const columns = [...loadColumns, ["Succeeded", kept("succeeded"), "number"], ["Dead", kept("dead"), "number"]];
  const more = link(all.length > BUSIEST ? `All ${count(all.length)} queues` : "Manage queues", "queues");
  const rows = all.filter((queue) => chosen.has(queue));
  return card("Queues", more, table(rows, nameOf, columns));
}
