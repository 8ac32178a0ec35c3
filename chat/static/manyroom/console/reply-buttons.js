// The dialog in which a person gives their reply buttons, one on each line.

import { showForm } from "./dialogs.js";
import { byId } from "./elements.js";
import { setup } from "./workspace.js";

function parseButton(line) {
  const [first, ...rest] = line.split("|");
  const label = first.trim();
  const target = rest.join("|").trim() || label;
  if (!label || [...label].length > setup.maxLabelLength) {
    throw new Error(`Each label needs 1 to ${setup.maxLabelLength} characters: “${line}”`);
  }
  return /^https?:\/\//i.test(target) ? { label, url: target } : { label, value: target };
}

function formatButton({ label, value, url }) {
  return value === label ? label : `${label} | ${url ?? value}`;
}

/** Let the user edit `buttons`, and call `onSave` with the new list. */
export function editButtons(buttons, onSave) {
  byId("button-lines").value = buttons.map(formatButton).join("\n");
  return showForm(byId("buttons-dialog"), ({ lines }) => {
    const edited = lines.split("\n").filter((line) => line.trim()).map(parseButton);
    if (edited.length > setup.maxButtons) {
      throw new Error(`A reply can have at most ${setup.maxButtons} buttons.`);
    }
    onSave(edited);
  });
}
