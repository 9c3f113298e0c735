// Modal dialogs. The browser traps the focus, closes them on Escape and gives the focus back.

import { h, patch } from "../dom.js";
import { sentence } from "./format.js";
import { button, form, iconButton } from "./widgets.js";

export function openDialog(title, content, classes) {
  const dialog = h("dialog", {
    class: classes,
    "aria-label": title,
    onclose: () => dialog.remove(),
  });
  dialog.append(
    h(
      "header",
      h("h2", title),
      iconButton("close", "Close", () => dialog.close()),
    ),
    content,
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** A form that stays open, with what was typed, until `submit` succeeds. */
export function ask({ title, verb, tone = "primary", classes, submit }, ...fields) {
  const complaint = h("p.complaint", { role: "alert" });
  const confirm = h("button.button", { class: tone }, verb);
  const cancel = button("Cancel", () => dialog.close());

  async function attempt(values) {
    if (confirm.ariaDisabled) return;
    confirm.ariaDisabled = true;
    patch(complaint);
    try {
      await submit(values);
      dialog.close();
    } catch (error) {
      patch(complaint, sentence(error.message));
    }
    confirm.ariaDisabled = null;
  }

  const dialog = openDialog(
    title,
    form("fields", attempt, fields, complaint, h("footer", cancel, confirm)),
    classes,
  );
  dialog.oninput = () => patch(complaint);
  (dialog.querySelector(":is(input, textarea):not([readonly])") ?? cancel).focus();
  return dialog;
}
