// The banner above the message box, which shows errors and notices.

import { element } from "../lib/dom.js";
import { byId, focusComposer, iconButton } from "./elements.js";
import { errorMessage } from "./workspace.js";

export function clearAlert() {
  byId("alert").replaceChildren();
}

/** Show `text`, followed by `button` if one is given. */
export function showAlert(text, kind = "problem", button = null) {
  const dismiss = iconButton("close", "Dismiss", () => {
    clearAlert();
    focusComposer();
  });
  const parts = [element("span", {}, text), button, dismiss];
  byId("alert").replaceChildren(element("p", { className: `banner ${kind}` }, ...parts));
}

/** Run `action`. If it fails, show `failure` followed by the reason. */
export async function alertOnError(failure, action) {
  clearAlert();
  try {
    await action();
  } catch (error) {
    showAlert(`${failure} ${errorMessage(error)}`);
  }
}
