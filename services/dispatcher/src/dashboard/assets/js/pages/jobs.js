// Job search.

import { h } from "../dom.js";
import { compact, words } from "../format.js";
import { stats } from "../pulse.js";
import { href } from "../route.js";
import { filters, isFiltered } from "../ui/filters.js";
import { jobTable, loadJobs } from "../ui/job-table.js";
import { heading, tabs } from "../ui/parts.js";
import { command, empty } from "../ui/states.js";

export const STATES = ["scheduled", "waiting", "queued", "running", "retrying", "succeeded", "dead", "cancelled"];

export const jobs = {
  title: "Jobs",
  load: ({ query }) => loadJobs(query, query.state),
  view: (page, route) => [
    heading("Jobs", "Every job that is kept, from its submission to the end of its retention."),
    stateTabs(route.query),
    filters(route),
    h("section.card", page.jobs.length > 0 || route.query.cursor ? jobTable(page, route) : nothing(route.query)),
  ],
};

function stateTabs(query) {
  // Counts are kept by queue and state. Under any other filter they would mislead.
  const isCounted = !isFiltered({ ...query, queue: null });
  const counts = isCounted && (query.queue ? stats.data?.queues[query.queue] : stats.data?.counts);
  const tab = (state) => [
    [
      state ? words(state) : "All",
      state && counts && h("span.tally", { "data-tone": counts[state] > 0 && state }, compact(counts[state])),
    ],
    href("jobs", { ...query, state, cursor: null }),
    (query.state ?? "") === state,
  ];
  return tabs("State", ["", ...STATES].map(tab));
}

function nothing(query) {
  if (isFiltered(query))
    return empty("search", "No job matches", "A kind must match exactly. Error text may be any part, in any case.");
  if (query.state) return empty("jobs", `No job is ${query.state}`, "Jobs appear here as soon as they are.");
  const example = command(`jetjobs submit echo '{"hello": "world"}'`);
  return empty("jobs", "No jobs yet", "Submit one, and watch it appear here.", example);
}
