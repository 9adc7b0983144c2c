// A line chart of the last minutes. Its legend reads out the sample under the pointer, or the latest.

import { h } from "../dom.js";
import { clock, compact, duration } from "../format.js";
import { redraw } from "../live.js";
import { GAP_MS } from "../pulse.js";

/** The time pointed at, in every chart at once. */
let pointed = null;

function pointAt(time) {
  pointed = time;
  redraw();
}

/** `series` holds `[field, label]`, where the field of the samples also names the colour. */
export function chart({ title, unit, samples, series, span }) {
  const end = Math.max(samples.at(-1)?.at ?? 0, Date.now() - GAP_MS);
  const start = end - span;
  // One sample before the start, so that the line enters from the edge.
  const shown = samples.filter((sample, index) => (samples[index + 1] ?? sample).at > start);
  const top = ceiling(Math.max(0, ...shown.flatMap((sample) => series.map(([field]) => sample[field]))));
  const x = (time) => ((time - start) / span) * 100;
  const y = (value) => 100 - (value / top) * 100;
  const distance = (sample) => Math.abs(sample.at - (pointed ?? end));
  const chosen = shown.toSorted((a, b) => distance(a) - distance(b))[0];

  const lines = series.map(([field]) => {
    const runs = unbroken(shown).map((run) => ({
      line: `M${run.map((sample) => `${x(sample.at).toFixed(2)} ${y(sample[field]).toFixed(2)}`).join("L")}`,
      floor: `V100H${x(run[0].at).toFixed(2)}Z`,
    }));
    const area = h("path.area", { d: runs.map((run) => run.line + run.floor).join("") });
    return h("g", { "data-tone": field }, area, h("path.line", { d: runs.map((run) => run.line).join("") }));
  });
  const handlers = {
    onpointermove({ clientX, currentTarget }) {
      const box = currentTarget.getBoundingClientRect();
      pointAt(start + ((clientX - box.left) / box.width) * span);
    },
    onpointerleave: () => pointAt(null),
    onkeydown({ key }) {
      const next = shown[shown.indexOf(chosen) + { ArrowLeft: -1, ArrowRight: 1 }[key]];
      if (next || key === "Escape" || key === "Tab") pointAt(next?.at ?? null);
    },
  };
  const reading = ([field, label]) =>
    h("li", { "data-tone": field }, h("strong", compact(chosen?.[field])), h("span", label));

  const yLabels = [top, top / 2, 0].map((value) => h("span", compact(value)));
  const xLabels = [span, span / 2].map((ago) => h("span", `${duration(ago / 1000)} ago`));
  const label = `${title}, in ${unit}. The arrow keys move through time.`;
  return h(
    "section.card.chart",
    h("header", h("h2", title), h("span.muted", pointed && chosen ? `at ${clock(chosen.at)}` : unit)),
    h("ul.legend", series.map(reading)),
    h("div.y-axis", yLabels),
    h(
      "div.plot",
      { tabindex: 0, role: "img", "aria-label": label, ...handlers },
      h("svg", { viewBox: "0 -1 100 102", preserveAspectRatio: "none" }, lines.toReversed()),
      pointed && chosen && h("div.cursor", { vars: { x: `${Math.max(0, x(chosen.at))}%` } }),
      shown.length < 2 && h("p.muted", "The chart fills in while this tab is open."),
    ),
    h("div.x-axis", xLabels, h("span", "now")),
  );
}

/** A round, even number that is at least `value`, so that the line halfway up has a whole one too. */
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1.2, 1.6, 2, 3, 4, 6, 8, 10]
    .map((step) => step * magnitude)
    .find((round) => round >= value && round % 2 === 0);
}

function unbroken(samples) {
  const runs = [];
  samples.forEach((sample, index) => {
    if (index === 0 || sample.at - samples[index - 1].at > GAP_MS) runs.push([]);
    runs.at(-1).push(sample);
  });
  return runs;
}
