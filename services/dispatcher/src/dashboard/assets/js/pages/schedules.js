// Cron schedules: when each runs next, and adding, changing and removing them.

import { ApiError, getText, send } from "../api.js";
import { h } from "../dom.js";
import { dateTime } from "../format.js";
import { elements, member } from "../json.js";
import { ask, field } from "../ui/actions.js";
import { jsonBlock } from "../ui/body.js";
import { button, card, facts, heading, jobLink, muted, when } from "../ui/parts.js";
import { emptyCard } from "../ui/states.js";

const OVERLAPS = { allow: "Submit all the same", skip: "Skip the run" };
const BLANK = { cron: "", time_zone: "UTC", overlap: "allow", source: '{"kind": "echo", "payload": {}}' };

export const schedules = {
  title: "Schedules",
  async load() {
    const listed = elements(member(await getText("schedules"), "schedules"));
    return listed.map((text) => ({ ...JSON.parse(text), source: member(text, "job") }));
  },
  view: (all) => [
    heading(
      "Schedules",
      "Jobs that are submitted again and again.",
      button("add", "New schedule", () => edit(BLANK, all), { class: "primary" }),
    ),
    all.map(scheduleCard),
    all.length === 0 &&
      emptyCard("schedules", "No schedules", "A schedule submits a job by a cron expression, or at a fixed interval."),
  ],
};

function scheduleCard(schedule) {
  const { name, cron, time_zone, overlap, next_runs, last_job, source } = schedule;
  const settings = facts({
    When: [h("code.chip", cron), " ", muted(`in ${time_zone}`)],
    "If still running": OVERLAPS[overlap],
    "Latest job": last_job ? jobLink({ id: last_job }) : muted("None yet"),
  });
  const runs = next_runs.map((time) => h("li", dateTime(time), muted(when(time))));
  return card(
    name,
    [
      button("edit", "Edit", () => edit(schedule), { "aria-label": `Edit ${name}` }),
      button("trash", "Remove", () => remove(name), { "aria-label": `Remove ${name}` }),
    ],
    h("div.schedule", settings, facts({ "Next runs": h("ol.runs", runs) }), jsonBlock(source, `The job of ${name}`)),
  );
}

function edit({ name, cron, time_zone, overlap, source }, others = []) {
  const input = (name, value, props) => h("input", { name, value, required: true, ...props });
  const options = Object.entries(OVERLAPS).map(([value, text]) => h("option", { value }, text));
  ask({
    title: name ? `Schedule ${name}` : "New schedule",
    content: [
      h(
        "div.fields",
        field("Name", input("name", name, { readonly: Boolean(name) }), "Letters, digits, - and _."),
        field("When", input("cron", cron), "Such as “30 2 * * *” or “@every 5m”."),
        field("Time zone", input("time_zone", time_zone)),
        field("If the last job is still running", h("select", { name: "overlap", value: overlap }, options)),
      ),
      field("Job", h("textarea", { name: "job", value: source, rows: 6, required: true }), "JSON, as for a submit."),
    ],
    confirm: "Save",
    async submit({ name, job, ...settings }) {
      if (others.some((other) => other.name === name))
        throw new ApiError(409, `There is a schedule ${name} already.`, "name");
      // The job is checked by itself and then spliced in as text, so that its numbers stay as typed.
      try {
        JSON.parse(job);
      } catch (error) {
        throw new ApiError(400, `The job is not JSON: ${error.message}`, "job");
      }
      await send("PUT", `schedules/${encodeURIComponent(name)}`, `{"job":${job},${JSON.stringify(settings).slice(1)}`);
      return `Saved the schedule ${name}.`;
    },
  });
}

function remove(name) {
  ask({
    title: `Remove the schedule ${name}?`,
    content: h("p", "It submits no more jobs. Those that it has submitted are left alone."),
    confirm: "Remove",
    danger: true,
    submit: () => send("DELETE", `schedules/${name}`).then(() => `Removed the schedule ${name}.`),
  });
}
