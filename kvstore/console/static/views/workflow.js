// One workflow: its timeline, its steps, and what a person can do about a stuck one.

import { at, get, post } from "../api.js";
import { h } from "../dom.js";
import { ask } from "../parts/dialog.js";
import { preview } from "../parts/format.js";
import { notice } from "../parts/states.js";
import { eventList, stateBadge, swimlanes } from "../parts/timeline.js";
import { toast } from "../parts/toast.js";
import { badge, button, card, code, field, input, muted, table } from "../parts/widgets.js";
import { chain } from "./chain.js";
import { statusBadge } from "./workflows.js";

const REMEDIES = {
  retry: { verb: "Retry", done: "Sent it again.", what: "Its service gets the command again." },
  resolve: {
    verb: "Resolve",
    done: "Resolved it.",
    what: "This records that you did by hand what the step could not. Nothing is sent, and the workflow goes on.",
  },
};

export function workflow(page) {
  const [name] = page.names;

  async function load() {
    try {
      return await get(at`v1/workflows/${name}`);
    } catch (error) {
      if (error.code !== "workflow_not_found") throw error;
      return get(at`v1/chains/${name}`).catch(() => Promise.reject(error));
    }
  }

  function remedy(kind, step) {
    const { verb, done, what } = REMEDIES[kind];
    async function submit({ note }) {
      await post(at`v1/workflows/${name}/${kind}`, { step: step.name, note });
      toast(done);
      page.refresh();
    }
    const note = () =>
      field("Note", input("note", { maxlength: 200 }), "Kept in the workflow's history.");
    return button(verb, () =>
      ask({ title: `${verb} ${step.name}?`, verb, submit }, h("p", what), note()),
    );
  }

  function stuck(step, { decision, events }) {
    const why = events
      .findLast(([, owner]) => owner === step.name)?.[2]
      .replace("needs attention: ", "");
    const headline = `${step.name} could not be ${decision === "commit" ? "confirmed" : "undone"}.`;
    return notice(
      "bad",
      headline,
      why,
      h("span.actions", remedy("retry", step), remedy("resolve", step)),
    );
  }

  function orchestrated(info) {
    return [
      info.steps.filter((step) => step.ending === "stuck").map((step) => stuck(step, info)),
      card(
        { title: "Timeline", note: "In the order of events, not to scale." },
        swimlanes(info),
        eventList(info.events),
      ),
      card({ title: "Steps", note: ["Input: ", code(preview(info.input))] }, steps(info)),
    ];
  }

  return {
    title: name,
    parent: { href: "#/workflows", label: "Workflows" },
    everyMs: 1000,
    tools: (info) => info && [badge(info.kind ?? "choreography"), statusBadge(info.status)],
    load,
    draw: (info) => (info.steps ? orchestrated(info) : chain(info)),
  };
}

function steps(info) {
  return table(info.steps, (step) => step.name, {
    "Step.name": (step) => code(step.name),
    Action: (step) => stateBadge(step.action),
    [info.decision === "commit" ? "Confirmation" : "Compensation"]: ({ ending }) =>
      ending === "none" ? muted("none") : stateBadge(ending),
    "Result.value": ({ error, result }) => (error ? h("span.error", error) : code(preview(result))),
  });
}
