// Modal forms that stay open, with their input, until their action has succeeded.

import { byId } from "./elements.js";
import { explain } from "./workspace.js";

/** Resolves to whether `action`, which gets the form's fields, was carried out. */
export function ask(dialog, action) {
  const form = dialog.querySelector("form");
  const problem = dialog.querySelector(".problem");
  let working = false;
  problem.hidden = true;
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.querySelector("[data-cancel]").onclick = () => dialog.close();
    dialog.onclose = () => working || resolve(false);
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (working) return;
      working = true;
      try {
        await action(Object.fromEntries(new FormData(form)));
        dialog.close();
        resolve(true);
      } catch (error) {
        problem.textContent = explain(error);
        problem.hidden = false;
        if (!dialog.open) dialog.showModal();
      } finally {
        working = false;
      }
    };
  });
}

export function confirmThen({ question, consequence, verb }, action) {
  const dialog = byId("confirm-dialog");
  byId("confirm-heading").textContent = question;
  byId("consequence").textContent = consequence;
  dialog.querySelector("[type=submit]").textContent = verb;
  return ask(dialog, action);
}
