// What the console has to say, above the composer.

import { byId, element, iconButton } from "./elements.js";
import { explain } from "./workspace.js";

export function clearAlert() {
  byId("alert").replaceChildren();
}

export function showAlert(text, kind = "problem") {
  const dismiss = iconButton("close", "Dismiss", () => {
    clearAlert();
    byId("text").focus();
  });
  const banner = element("p", { className: `banner ${kind}` }, element("span", {}, text), dismiss);
  byId("alert").replaceChildren(banner);
}

/** Do `work`, and put its failure into words. */
export async function reporting(failure, work) {
  clearAlert();
  try {
    await work();
  } catch (error) {
    showAlert(`${failure} ${explain(error)}`);
  }
}
