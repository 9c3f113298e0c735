// A workflow's events, each [seconds, step, what], as a lane for each step and as a list.

import { h } from "../dom.js";
import { duration } from "./format.js";
import { badge, code, muted } from "./widgets.js";

const PHASES = { "action sent": "action", "confirm sent": "confirm", "compensate sent": "undo" };
const TONES = [
  [/^(failed|needs attention|could not)/, "bad"],
  [/^(compensate|decided to abort|resolved|retried|rolled back)/, "warn"],
  [/^(succeeded|confirmed|prepared|committed|decided to commit)/, "good"],
];
const STATE_TONES = {
  succeeded: "good",
  finished: "good",
  running: "info",
  pending: "info",
  failed: "bad",
  stuck: "bad",
  dead: "bad",
  no_subscriber: "warn",
  unknown: "warn",
};

/** Of a step, or of a choreography's event. */
export const stateTone = (state) => STATE_TONES[state];

export const stateBadge = (state) => badge(state.replace("_", " "), stateTone(state));

const toneOf = (what) => TONES.find(([pattern]) => pattern.test(what))?.[1] ?? "info";

/** Events are spaced evenly, since a step may take a millisecond and then be stuck for a day. */
export function swimlanes({ steps, events }) {
  const place = (index) => `${(100 * (index + 0.5)) / (events.length + 1)}%`;
  const numbered = events.map(([seconds, step, what], index) => ({ seconds, step, what, index }));
  const decision = numbered.find(({ what }) => what.startsWith("decided"));

  function mark(event, position, own) {
    const next = own[position + 1];
    const isSent = Object.hasOwn(PHASES, event.what);
    const isStuck = event.what.startsWith("needs attention");
    const tone = toneOf(isSent && next ? next.what : event.what);
    const style = { "--from": place(event.index), "--to": place(next?.index ?? events.length) };
    return [
      (isSent || isStuck) &&
        h(
          "span.span",
          { class: [tone, isStuck && "waiting"], style },
          isSent ? PHASES[event.what] : "stuck",
        ),
      h("span.mark", { class: tone, style, title: `${duration(event.seconds)}: ${event.what}` }),
    ];
  }

  function lane({ name }) {
    const line = decision && h("span.decision", { style: { "--from": place(decision.index) } });
    return h(
      "div.lane",
      code(name),
      h("div.track", line, numbered.filter(({ step }) => step === name).map(mark)),
    );
  }

  return h("div.lanes", { "aria-hidden": true }, steps.map(lane));
}

export function eventList(events) {
  const line = ([seconds, step, what]) =>
    h(
      "li",
      muted(duration(seconds)),
      h("span.dot", { class: toneOf(what) }),
      h("span", step ? [code(step), " ", what] : h("b", what)),
    );
  return h("ol.events", events.map(line));
}
