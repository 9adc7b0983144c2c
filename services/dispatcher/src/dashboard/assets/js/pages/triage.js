// Replaying and purging by filter: a dry run counts the jobs, and then the reader decides.

import { send } from "../api.js";
import { h } from "../dom.js";
import { count, dateTime, justAfter, plural } from "../format.js";
import { act, ask, field } from "../ui/actions.js";
import { facts } from "../ui/parts.js";

export const replay = triage({
  path: "dlq/replay",
  verb: "Replay",
  past: "Replayed",
  effect: "Each keeps its id and history, and gets a fresh allowance of attempts.",
});

export const purge = triage({
  path: "dlq/purge",
  verb: "Purge",
  past: "Purged",
  effect: "They are removed for good, with their payloads and history. This cannot be undone.",
  danger: true,
});

/** Gives a function from a filter, and the groups shown for it, to a click handler. */
function triage({ path, verb, past, effect, danger }) {
  return (chosen, groups) =>
    act(async () => {
      // Jobs that die while the reader makes up their mind were not counted, and must be left alone.
      const ends = groups.map((group) => justAfter(group.last_at));
      const filter = { ...chosen, until: ends.sort().at(-1) };
      const { matched } = await send("POST", path, { filter, dry_run: true });
      if (matched === 0) return "None of these jobs is dead any more.";
      const { queue, kind, error, error_group, since } = filter;
      const rateInput = h("input", { name: "rate", placeholder: "As fast as possible" });
      ask({
        title: `${verb} ${plural(matched, "dead letter")}?`,
        content: [
          h("p", effect),
          facts({
            Queue: queue ?? "Any",
            Kind: kind ?? "Any",
            Error: error_group && h("code", error_group),
            Containing: error && h("code", error),
            Since: since && dateTime(since),
          }),
          !danger && field("Rate", rateInput, "Such as 100/s. Closing this dialog stops the replay."),
        ],
        confirm: `${verb} ${count(matched)}`,
        danger,
        async submit({ rate }, signal) {
          const request = { filter, at_most: matched, rate: rate?.trim() || undefined };
          const { done } = await send("POST", path, request, signal);
          return `${past} ${plural(done, "dead letter")}.`;
        },
      });
    });
}
