// The dialog that changes a queue's or a tenant's settings live.

import { send } from "../api.js";
import { h } from "../dom.js";
import { ask, field } from "../ui/actions.js";

// What is not a number goes as text, so that the dispatcher says what is wrong with it.
const number = (text) => (/^\d+$/.test(text) ? Number(text) : text);

function backoff(text) {
  const [, initial, factor, max] = text.match(/^(\S+?)\s*[x×*]\s*(\d+(?:\.\d+)?)\s+to\s+(\S+)$/) ?? [];
  return initial ? { initial, factor: Number(factor), max } : text.split(/\s*,\s*/);
}

const flag = (text) => ({ true: true, yes: true, false: false, no: false })[text.toLowerCase()] ?? text;

const OF_QUEUE = [
  ["concurrency", "Concurrency", "Jobs at once, across all workers.", number],
  ["rate", "Rate", "Starts across all workers, such as 50/s.", String],
  ["max_attempts", "Attempts", "Before a job becomes a dead letter.", number],
  ["backoff", "Backoff", "Such as “5s, 1m” or “1s x2 to 1h”.", backoff],
  ["timeout", "Timeout", "For one attempt.", String],
  ["lease", "Lease", "How soon a dead worker's jobs move on.", String],
  ["fair", "Fair", "Whether tenants take turns: true or false.", flag],
  ["ordering_on_dead", "Behind a dead job", "Whether its ordering key is to “continue” or “hold”.", String],
  ["tenant_concurrency", "Tenant concurrency", "Jobs at once, for each tenant.", number],
  ["tenant_rate", "Tenant rate", "Starts for each tenant, such as 5/s.", String],
];

const OF_TENANT = [
  ["weight", "Weight", "Its share of the slots, against other tenants' weights.", number],
  ["concurrency", "Concurrency", "Its jobs at once, across all workers.", number],
  ["rate", "Rate", "Its starts across all workers, such as 5/s.", String],
];

function spell(value) {
  if (Array.isArray(value)) return value.join(", ");
  return value?.initial ? `${value.initial} x${value.factor} to ${value.max}` : String(value ?? "");
}

export const tenantPath = (queue, tenant) => `queues/${queue}/tenants/${encodeURIComponent(tenant)}`;

export function editQueue(queue) {
  const advice = "A value here wins over the configuration. Empty a field to go back to what is configured.";
  edit(queue.name, `queues/${queue.name}`, queue, OF_QUEUE, advice);
}

export function editTenant(queue, tenant) {
  const advice = "A value here wins over the queue's. Empty a field to go back to that.";
  edit(tenant.tenant, tenantPath(queue, tenant.tenant), tenant, OF_TENANT, advice);
}

function edit(whose, path, current, settings, advice) {
  const live = (name) => (current.overridden.includes(name) ? spell(current[name]) : "");
  const placeholder = (name) => (live(name) ? "As configured" : spell(current[name]) || "No limit");
  const input = (name) => h("input", { name, value: live(name), placeholder: placeholder(name) });
  const fields = settings.map(([name, label, hint]) => field(label, input(name), hint));
  ask({
    title: `Settings of ${whose}`,
    content: [h("p.muted", advice), h("div.fields", fields)],
    confirm: "Save",
    async submit(values) {
      // Only what was edited is sent, so that someone else's change to the rest stands.
      const edited = settings.filter(([name]) => values[name].trim() !== live(name));
      const change = edited.map(([name, , , parse]) => [name, values[name].trim() ? parse(values[name].trim()) : null]);
      await send("PATCH", path, Object.fromEntries(change));
      return `Saved the settings of ${whose}.`;
    },
  });
}
