// The dialog that changes a queue's settings live.

import { send } from "../api.js";
import { h } from "../dom.js";
import { ask, field } from "../ui/actions.js";

// What is not a number goes as text, so that the dispatcher says what is wrong with it.
const number = (text) => (/^\d+$/.test(text) ? Number(text) : text);

function backoff(text) {
  const [, initial, factor, max] = text.match(/^(\S+?)\s*[x×*]\s*(\d+(?:\.\d+)?)\s+to\s+(\S+)$/) ?? [];
  return initial ? { initial, factor: Number(factor), max } : text.split(/\s*,\s*/);
}

const SETTINGS = [
  ["concurrency", "Concurrency", "Jobs at once, across all workers.", number],
  ["rate", "Rate", "Starts across all workers, such as 50/s.", String],
  ["max_attempts", "Attempts", "Before a job becomes a dead letter.", number],
  ["backoff", "Backoff", "Such as “5s, 1m” or “1s x2 to 1h”.", backoff],
  ["timeout", "Timeout", "For one attempt.", String],
  ["lease", "Lease", "How soon a dead worker's jobs move on.", String],
];

function spell(value) {
  if (Array.isArray(value)) return value.join(", ");
  return value?.initial ? `${value.initial} x${value.factor} to ${value.max}` : String(value ?? "");
}

export function editQueue(queue) {
  const live = (name) => (queue.overridden.includes(name) ? spell(queue[name]) : "");
  const placeholder = (name) => (live(name) ? "As configured" : spell(queue[name]) || "No limit");
  const input = (name) => h("input", { name, value: live(name), placeholder: placeholder(name) });
  const fields = SETTINGS.map(([name, label, hint]) => field(label, input(name), hint));
  ask({
    title: `Settings of ${queue.name}`,
    content: [
      h("p.muted", "A value here wins over the configuration. Empty a field to go back to what is configured."),
      h("div.fields", fields),
    ],
    confirm: "Save",
    async submit(values) {
      // Only what was edited is sent, so that someone else's change to the rest stands.
      const edited = SETTINGS.filter(([name]) => values[name].trim() !== live(name));
      const change = edited.map(([name, , , parse]) => [name, values[name].trim() ? parse(values[name].trim()) : null]);
      await send("PATCH", `queues/${queue.name}`, Object.fromEntries(change));
      return `Saved the settings of ${queue.name}.`;
    },
  });
}
