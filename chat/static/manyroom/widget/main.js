// The script that a page embeds: it shows the launcher, and loads the panel when that is pressed.

import { element } from "../console/elements.js";
import { Conversation } from "./conversation.js";
import { icon } from "./icons.js";
import { Memory } from "./memory.js";
import { Server } from "./server.js";

const bot = new URL(import.meta.url).searchParams.get("bot");

start().catch((error) => {
  const causes = `Is the bot enabled, and is ${location.origin} among its allowed origins?`;
  console.warn(`Manyroom's widget did not start. ${causes}`, error);
});

async function start() {
  const memory = new Memory(bot);
  const server = new Server(new URL(`/widget/${bot}`, import.meta.url), memory);
  const [config, ...sheets] = await Promise.all([
    server.config(),
    ...["frame.css", "transcript.css"].map(styleSheet),
  ]);
  const conversation = new Conversation(server, memory);
  const launcher = element("button", { type: "button", className: "launcher" }, icon("chat"));
  const root = element("div", { className: "root", lang: "en" }, launcher);
  root.style.setProperty("--accent", config.color);
  root.style.setProperty("--on-accent", isLight(config.color) ? "#000" : "#fff");
  // Outside, these seem to come from no text field, and would set off the page's shortcuts.
  for (const type of ["keydown", "keypress", "keyup"]) {
    root.addEventListener(type, (event) => event.stopPropagation());
  }

  let panel;
  launcher.ariaHasPopup = "dialog";
  launcher.onclick = async () => {
    const { Panel } = await import("./panel.js");
    panel ??= new Panel({ root, launcher, config, conversation });
    panel.open();
  };
  const showUnread = () => {
    launcher.classList.toggle("unread", conversation.hasUnread);
    launcher.ariaLabel = `Open ${config.title}${conversation.hasUnread ? ", new message" : ""}`;
  };
  conversation.addEventListener("change", showUnread);
  showUnread();

  const host = element("manyroom-widget");
  Object.assign(host.attachShadow({ mode: "open" }), { adoptedStyleSheets: sheets }).append(root);
  document.body.append(host);
}

/** A constructed sheet needs no `style-src` in the page's policy. */
async function styleSheet(name) {
  const response = await fetch(new URL(name, import.meta.url), { credentials: "omit" });
  if (!response.ok) throw new Error(`${name} answered ${response.status}.`);
  return new CSSStyleSheet().replace(await response.text());
}

/** Whether black has more contrast on it than white, by WCAG's relative luminance. */
function isLight(color) {
  const [red, green, blue] = color.match(/\w\w/g).map((hex) => {
    const share = parseInt(hex, 16) / 255;
    return share <= 0.04045 ? share / 12.92 : ((share + 0.055) / 1.055) ** 2.4;
  });
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.179;
}
