// Small elements that the console uses in several places.

import { element } from "../lib/dom.js";

export const byId = (id) => document.getElementById(id);

/** Focus the box that is shown: the one for messages, or the one for notes. */
export function focusComposer() {
  byId(byId("conversation").dataset.mode === "note" ? "note-text" : "text").focus();
}

export function icon(name) {
  return element("span", { className: "material-symbols-outlined", ariaHidden: "true" }, name);
}

export function iconButton(name, label, onclick) {
  const properties = { type: "button", className: "icon-button", ariaLabel: label, title: label };
  return element("button", { ...properties, onclick }, icon(name));
}

export function timestamp(iso) {
  const timeZone = byId("time-zone").dataset.zone;
  const format = (time, options) => time.toLocaleString([], { ...options, timeZone });
  const date = new Date(iso);
  const isCurrent = (unit) => format(date, unit) === format(new Date(), unit);
  const year = isCurrent({ year: "numeric" }) ? undefined : "numeric";
  const text = format(date, isCurrent({ dateStyle: "short" }) ? { timeStyle: "short" } : { day: "numeric", month: "short", year });
  return element("time", { dateTime: iso, title: `${format(date)} (${timeZone})` }, text);
}
