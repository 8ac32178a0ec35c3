// The script that a host page embeds. It shows the launcher button, which loads the panel.

import { element } from "../lib/dom.js";
import { Backoff, fetchOrThrow } from "../lib/network.js";
import { ignoreRepeatedPresses } from "../lib/repeats.js";
import { WidgetApi } from "./api.js";
import { Conversation } from "./conversation.js";
import { icon } from "./icons.js";
import { VisitorStorage } from "./storage.js";
import { direction, language, t, useTexts } from "./texts.js";
import { User } from "./user.js";

// A refused origin looks like an outage to the page, so starting is not tried for ever.
const START_TRIES = 10;
const STYLE_SHEETS = ["frame.css", "transcript.css"];

const bot = new URL(import.meta.url).searchParams.get("bot");
const user = new User(bot);

/** Identify the site's logged-in user by a token that its server signed. Pass null to log out. */
export function identify(token) {
  user.identify(token);
}

const tag = [...document.scripts].find(({ src }) => src === import.meta.url);
identify(tag?.dataset.userToken);

start().catch(warnOfFailure);

async function start() {
  const storage = new VisitorStorage(bot, "localStorage");
  const tabStorage = new VisitorStorage(bot, "sessionStorage");
  const base = new URL(`/widget/${bot}`, import.meta.url);
  const api = new WidgetApi(base, storage, user, chosenLanguage());
  const load = () => Promise.all([api.config(), ...STYLE_SHEETS.map(loadStyles)]);
  const [config, ...sheets] = await withRetries(load, START_TRIES, warnOfFailure);
  useTexts(config);
  const conversation = new Conversation(api, user, { storage, tabStorage });
  const launcher = element("button", { type: "button", className: "launcher" }, icon("chat"));
  const root = element("div", { className: "root", popover: "manual" }, launcher);
  Object.assign(root, { lang: language, dir: direction });
  root.style.setProperty("--accent", config.color);
  root.style.setProperty("--on-accent", isLight(config.color) ? "#000" : "#fff");
  // The host page cannot see that these come from a text field, and would treat them as shortcuts.
  for (const type of ["keydown", "keypress", "keyup"]) {
    root.addEventListener(type, (event) => event.stopPropagation());
  }
  ignoreRepeatedPresses(root);

  let panel;
  const loadPanel = async () => {
    const { Panel } = await import("./panel.js");
    return (panel ??= new Panel({ root, launcher, config, conversation, tabStorage }));
  };
  launcher.ariaHasPopup = "dialog";
  launcher.onclick = async () => {
    if (launcher.ariaBusy) return;
    if (!panel) {
      // A browser never repeats a failed import, so this waits until the server answers.
      Object.assign(launcher, { ariaBusy: "true", title: t("Connecting…") });
      await withRetries(() => api.config(), Infinity).catch(() => {});
      Object.assign(launcher, { ariaBusy: null, title: "" });
    }
    raise(root);
    (await loadPanel()).open();
  };
  const showUnread = () => {
    launcher.classList.toggle("unread", conversation.hasUnread);
    launcher.ariaLabel = conversation.hasUnread
      ? t("Open {title}, new message", config)
      : t("Open {title}", config);
  };
  conversation.addEventListener("change", showUnread);
  showUnread();

  const host = element("manyroom-widget");
  Object.assign(host.attachShadow({ mode: "open" }), { adoptedStyleSheets: sheets }).append(root);
  document.body.append(host);
  raise(root);
  document.addEventListener("close", () => raise(root), { capture: true });

  const restorePanel = async () => {
    if (panel || tabStorage.get("open")) (await loadPanel()).restore();
  };
  addEventListener("pageshow", ({ persisted }) => persisted && restorePanel());
  await restorePanel();
}

/** Return the tag's `data-language`, which overrides the browser's languages, if it is valid. */
function chosenLanguage() {
  const chosen = tag?.dataset.language?.replaceAll("_", "-");
  if (!chosen || /^[a-z]{2,8}(-[a-z0-9]{1,8}){0,4}$/i.test(chosen)) return chosen;
  console.warn(`Manyroom's widget ignores data-language="${chosen}". Give a tag such as "de".`);
}

/**
 * Put the widget in the browser's top layer, where no transform, filter, clipping or z-index of the
 * host page affects it. That waits while the page shows a modal dialog, which must not be covered.
 */
function raise(root) {
  if (!root.showPopover || !root.isConnected || root.matches(":popover-open")) return;
  if (!document.querySelector("dialog:modal")) root.showPopover();
}

/** Call `request` until it succeeds, fails for good, or has been tried `tries` times. */
async function withRetries(request, tries, onFirstRetry = () => {}) {
  for (const backoff = new Backoff(); ; ) {
    try {
      return await request();
    } catch (error) {
      if (!error.retryable || backoff.failures + 1 >= tries) throw error;
      if (!backoff.failures) onFirstRetry(error);
      await backoff.wait(error);
    }
  }
}

function warnOfFailure(error) {
  const hint = `Is the bot enabled, and is ${location.origin} among its allowed origins?`;
  console.warn(`Manyroom's widget did not start. ${hint}`, error);
}

/** Load a constructed style sheet, which needs no `style-src` in the host page's policy. */
function loadStyles(name) {
  const parse = async (response) => new CSSStyleSheet().replace(await response.text());
  return fetchOrThrow(new URL(name, import.meta.url), { credentials: "omit" }, parse);
}

/** Return whether black text has more contrast on `color` than white, by WCAG's luminance. */
function isLight(color) {
  const [red, green, blue] = color.match(/\w\w/g).map((hex) => {
    const channel = parseInt(hex, 16) / 255;
    return channel <= 0.04045 ? channel / 12.92 : ((channel + 0.055) / 1.055) ** 2.4;
  });
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.179;
}
