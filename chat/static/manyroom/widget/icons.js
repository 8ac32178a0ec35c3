// The widget's icons and buttons. The icons are inline SVG, so that the host page's Content
// Security Policy does not have to allow a font or an image.

import { element } from "../lib/dom.js";

const SVG = "http://www.w3.org/2000/svg";
const PATHS = {
  chat: "M6 4h12a3 3 0 0 1 3 3v7a3 3 0 0 1-3 3h-6l-5 4v-4H6a3 3 0 0 1-3-3V7a3 3 0 0 1 3-3z",
  close: "M6 6l12 12M18 6L6 18",
  compose: "M11 5H7a2 2 0 0 0-2 2v10a2 2 0 0 0 2 2h10a2 2 0 0 0 2-2v-4M10 14l1-4 7-7 3 3-7 7z",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
  attach: "M20 11l-8 8a5 5 0 0 1-7-7l8-8a3.3 3.3 0 0 1 5 5l-8 8a1.7 1.7 0 0 1-2.5-2.5L15 7",
  link: "M8 16l8-8M9 8h7v7",
  up: "M7 11v9H3v-9zM7 11l4-8a3 3 0 0 1 3 3v4h5a2 2 0 0 1 2 2l-1 6a2 2 0 0 1-2 2H7",
  down: "M7 13V4H3v9zM7 13l4 8a3 3 0 0 0 3-3v-4h5a2 2 0 0 0 2-2l-1-6a2 2 0 0 0-2-2H7",
  file: "M12 4v11M7 10l5 5 5-5M5 20h14",
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.ariaHidden = "true";
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}

export function iconButton(name, label, onclick) {
  const properties = { className: `icon ${name}`, ariaLabel: label, title: label };
  return element("button", { type: "button", ...properties, onclick }, icon(name));
}

export function textButton(label, onclick) {
  return element("button", { type: "button", className: "text", onclick }, label);
}
