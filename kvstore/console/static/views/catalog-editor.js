// The dialogs that change namespaces, quotas and tables.

import { ApiError, at, call, post } from "../api.js";
import { h } from "../dom.js";
import { ask, openDialog } from "../parts/dialog.js";
import { UNITS } from "../parts/format.js";
import { toast } from "../parts/toast.js";
import { button, code, field, input } from "../parts/widgets.js";

const MODES = {
  strong: "strong: always current, with transactions",
  quorum: "quorum: always current, with no leader",
  eventual: "eventual: always writable, and cached",
};

export function createNamespace(page) {
  async function submit({ name }) {
    const { token } = await post("v1/namespaces", { name });
    page.refresh();
    asking.close(); // first, or the focus would have nowhere to go back to
    showToken(name, token);
  }
  const asking = ask(
    { title: "New namespace", verb: "Create", submit },
    field("Name", input("name", { required: true }), "Usually the service's name."),
  );
}

function showToken(namespace, token) {
  const shown = input("token", { value: token, readonly: true, class: "mono" });
  const hint =
    "Give it to the service now. The cluster keeps only its hash, so it is never shown again.";
  async function copy({ currentTarget: pressed }) {
    pressed.textContent = await navigator.clipboard.writeText(token).then(
      () => "Copied",
      () => "Could not copy",
    );
  }
  const buttons = h(
    "footer",
    navigator.clipboard && button("Copy", copy, { "aria-live": "polite" }),
    button("Done", () => dialog.close(), { tone: "primary" }),
  );
  const content = h("div.fields", field("Its token", shown, hint), buttons);
  const dialog = openDialog(`Created ${namespace}`, content, "wide");
  shown.focus();
  shown.select();
}

export function setQuota(page, quota) {
  async function submit({ storage, power, rate }) {
    const bytes = storage ? Math.round(storage * 1024 ** power) : null;
    if (bytes === 0 || bytes > Number.MAX_SAFE_INTEGER) {
      throw new ApiError("invalid", "Storage must be at least 1 B, and under 8,192 TiB.");
    }
    const json = { max_bytes: bytes, max_rate: rate ? Number(rate) : null };
    await call("PUT", at`v1/quotas/${quota.namespace}`, { json });
    toast(`Set the quota of ${quota.namespace}.`);
    page.refresh();
  }
  const limit = (name, attributes) =>
    input(name, { type: "number", placeholder: "no limit", ...attributes });
  const { max_bytes: bytes, max_rate: rate } = quota;
  const chosen = bytes
    ? UNITS.findLastIndex((_, power) => bytes % 1024 ** power === 0)
    : UNITS.indexOf("GiB");
  const storage = bytes && bytes / 1024 ** chosen;
  const option = (unit, value) => h("option", { value, selected: value === chosen }, unit);
  ask(
    { title: `Quota of ${quota.namespace}`, verb: "Save", submit },
    h(
      "div.amount",
      field("Storage", limit("storage", { value: storage, min: 0, step: "any" })),
      field("Unit", h("select", { name: "power" }, UNITS.map(option))),
    ),
    field(
      "Operations a second",
      limit("rate", { value: rate, min: 1, max: Number.MAX_SAFE_INTEGER }),
      "Empty a field to lift its limit.",
    ),
  );
}

export function createTable(page, namespace) {
  async function submit({ name, mode, cacheTtl }) {
    const settings = mode === "eventual" && cacheTtl ? { cache_ttl: Number(cacheTtl) } : {};
    await post("v1/tables", { name: `${namespace}.${name}`, mode, settings });
    toast(`Created ${namespace}.${name}.`);
    page.refresh();
  }
  const cache = field(
    "Clients cache it for",
    input("cacheTtl", { type: "number", min: 0, step: "any" }),
    "Seconds.",
  );
  cache.hidden = true;
  const onchange = (event) => (cache.hidden = event.target.value !== "eventual");
  const options = Object.entries(MODES).map(([value, label]) => h("option", { value }, label));
  ask(
    { title: `New table in ${namespace}`, verb: "Create", submit },
    field("Name", input("name", { required: true })),
    field("Mode", h("select", { name: "mode", onchange }, options), "It cannot be changed later."),
    cache,
  );
}

export function dropTable(page, name) {
  async function submit({ typed }) {
    if (typed !== name) throw new ApiError("invalid", `To drop it, type ${name} exactly.`);
    await call("DELETE", at`v1/tables/${name}`);
    toast(`Dropped ${name}.`);
    page.refresh();
  }
  ask(
    { title: "Drop this table?", verb: "Drop", tone: "danger", submit },
    h("p", "Every key in ", code(name), " is deleted, for good."),
    field("Type its full name", input("typed", { required: true, class: "mono" })),
  );
}
