// The list of sagas and other workflows.

import { get } from "../api.js";
import { h } from "../dom.js";
import { duration } from "../parts/format.js";
import { empty } from "../parts/states.js";
import { badge, card, code, form, input, muted, pager, table, tabs } from "../parts/widgets.js";
import { go, link } from "../router.js";

const PAGE_WORKFLOWS = 50;
const TONES = {
  completed: "good",
  finished: "good",
  compensating: "warn",
  compensated: "",
  needs_attention: "bad",
  stalled: "bad",
};

export const statusBadge = (status) => badge(status.replace("_", " "), TONES[status] ?? "info");

export function workflows(page) {
  const { only, after } = page.query;

  function nothing(next) {
    if (next !== null)
      return empty("search", "None so far", "There are more to look through on the next page.");
    if (only === "needs_attention")
      return empty(
        "check",
        "Nothing needs attention",
        "A workflow lands here when a step cannot be confirmed or undone.",
      );
    if (only) return empty("check", "Every workflow has finished");
    return empty(
      "workflows",
      "There are no workflows",
      "Sagas, TCC and two-phase commits appear here once a service starts them.",
    );
  }

  return {
    title: "Workflows",
    lead: "Sagas, TCC and commit protocols. Open one for its timeline.",
    everyMs: 2000,
    tools: () =>
      tabs(page, "only", {
        "": "All",
        unfinished: "Unfinished",
        needs_attention: "Need attention",
      }),
    load: () => get("v1/workflows", { only, after, limit: PAGE_WORKFLOWS }),
    draw: (found) =>
      card(
        {},
        form(
          "toolbar",
          ({ id }) => go(["workflows", id]),
          input("id", {
            required: true,
            placeholder: "Id of a workflow or a choreography",
            "aria-label": "Id",
          }),
          h("button.button", "Open"),
        ),
        found.workflows.length ? listing(found.workflows) : nothing(found.next),
        pager(page, found.next),
      ),
  };
}

function listing(summaries) {
  return table(summaries, (each) => each.name, {
    "Workflow.name.half": ({ name }) => h("a", { href: link(["workflows", name]) }, code(name)),
    Kind: ({ kind }) => muted(kind),
    Status: ({ status }) => statusBadge(status),
    "Started.number": ({ age }) => `${duration(age)} ago`,
  });
}
