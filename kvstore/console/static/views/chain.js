// A choreographed saga: each event under the one that caused it, and what has stalled it.

import { h } from "../dom.js";
import { duration, plural } from "../parts/format.js";
import { notice } from "../parts/states.js";
import { stateBadge, stateTone } from "../parts/timeline.js";
import { card, code, muted } from "../parts/widgets.js";
import { link } from "../router.js";

export function chain({ status, events }) {
  const effectsOf = Map.groupBy(events, (event) => event.cause);
  const lines = (cause, depth) =>
    (effectsOf.get(cause) ?? []).flatMap((event) => [
      line(event, depth, events[cause]),
      ...lines(event.number, depth + 1),
    ]);
  return [
    status === "stalled" && stall(events),
    card(
      { title: "Timeline", note: "Each event stands under the one that caused it." },
      h("ol.events.chain", lines(null, 0)),
    ),
  ];
}

function stall(events) {
  const has = (state) => events.some((event) => event.state === state);
  return notice(
    "bad",
    "It cannot finish by itself.",
    has("dead") && "Mend what a dead letter failed on, and replay it. ",
    has("no_subscriber") && "An event with no subscriber waits for its topic's first group.",
  );
}

const nameOf = ({ topic, message_id: id }) => (topic ? `${topic} #${id}` : "hidden or dropped");

function line(event, depth, cause) {
  return h(
    "li",
    { key: event.number, style: { "--depth": depth } },
    muted(duration(event.seconds)),
    h("span.dot", { class: stateTone(event.state) }),
    h(
      "div",
      h("p.badges", (event.topic ? code : muted)(nameOf(event)), stateBadge(event.state)),
      cause && h("small", `Caused by ${nameOf(cause)}`),
      Object.entries(event.groups).map(([group, each]) => handling(event.topic, group, each)),
    ),
  );
}

function handling(topic, group, [state, failures, error]) {
  return h(
    "small",
    `${group}: `,
    state === "dead" ? h("a", { href: link(["topics", topic, group]) }, "dead letter") : state,
    failures > 0 && `, after ${plural(failures, "failed attempt")}`,
    error && [". ", h("span.error", error)],
  );
}
