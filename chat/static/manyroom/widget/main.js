// The script that a host page embeds. It shows the launcher button, which loads the panel.

import { element, setText } from "../lib/dom.js";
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
const STYLE_SHEETS = ["frame.css", "transcript.css", "controls.css"];

const bot = new URL(import.meta.url).searchParams.get("bot");
const user = new User(bot);
const storage = new VisitorStorage(bot, "localStorage");
const tabStorage = new VisitorStorage(bot, "sessionStorage");
user.addEventListener("reset", ({ detail }) => {
  storage.clear({ onlyInMemory: detail.isFromOtherTab });
  tabStorage.clear();
});

/** Whether the page last asked for the panel to be open or closed, or null if it never asked. */
let wantsOpen = null;
/** This does nothing until the widget has started, which then follows `wantsOpen`. */
let followPage = () => {};

export function open() {
  wantsOpen = true;
  followPage();
}

export function close() {
  wantsOpen = false;
  followPage();
}

/** Log the user out, and forget the anonymous visitor and everything unsent, in every tab. */
export function reset() {
  user.reset();
}

/** Identify the site's logged-in user by a token that its server signed. Pass null to log out. */
export function identify(token) {
  user.identify(token);
}

const tag = [...document.scripts].find(({ src }) => src === import.meta.url);
identify(tag?.dataset.userToken);

takeOverQueue();
start().catch(warnOfFailure);

/** Run the calls that the page has put in `manyroomWidget`, and run later ones at once. */
function takeOverQueue() {
  const queue = (window.manyroomWidget ??= []);
  if (!Array.isArray(queue) || queue.identify) return; // Another widget of this page has it.
  const methods = { open, close, identify, reset };
  const run = (call) => {
    try {
      if (!Object.hasOwn(methods, call[0])) throw new TypeError("There is no such method.");
      methods[call[0]](call[1]);
    } catch (error) {
      console.warn(`Manyroom's widget takes ["open"], ["close"], ["identify", token] and ["reset"].`, error);
    }
  };
  Object.assign(queue, methods, { push: (...calls) => calls.forEach(run) });
  queue.splice(0).forEach(run);
}

async function start() {
  const base = new URL(`/widget/${bot}`, import.meta.url);
  const api = new WidgetApi(base, storage, user, chosenLanguage());
  const load = () => Promise.all([api.config(), ...STYLE_SHEETS.map(loadStyles)]);
  const [config, ...sheets] = await withRetries(load, START_TRIES, warnOfFailure);
  useTexts(config);
  const conversation = new Conversation(api, user, { storage, tabStorage, uploadLimits: config.uploads });
  const badge = element("span", { className: "badge", ariaHidden: "true" });
  const launcher = element("button", { type: "button", className: "launcher" }, icon("chat"), badge);
  const announcer = element("div", { className: "visually-hidden", ariaLive: "polite" });
  const root = element("div", { className: "root", popover: "manual" }, launcher, announcer);
  root.classList.toggle("left", config.position === "left");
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
  const openPanel = async (opener) => {
    if (launcher.ariaBusy) return;
    if (!panel) {
      // A browser never repeats a failed import, so this waits until the server answers.
      Object.assign(launcher, { ariaBusy: "true", title: t("Connecting…") });
      await withRetries(() => api.config(), Infinity).catch(() => {});
      Object.assign(launcher, { ariaBusy: null, title: "" });
    }
    raise(root);
    await loadPanel();
    if (wantsOpen) panel.open(opener);
  };
  launcher.onclick = () => ((wantsOpen = true), openPanel(null));
  const showUnread = () => {
    const [count, { title }] = [conversation.unreadCount, config];
    badge.hidden = !count;
    setText(badge, count > 9 ? `${(9).toLocaleString(language)}+` : count.toLocaleString(language));
    if (count > 1) launcher.ariaLabel = t("Open {title}, new messages: {count}", { title, count });
    else launcher.ariaLabel = count ? t("Open {title}, new message", config) : t("Open {title}", config);
    // An open panel announces each reply itself.
    setText(announcer, count && !launcher.hidden ? launcher.ariaLabel : "");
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
  user.addEventListener("reset", () => close());
  await restorePanel();
  followPage = () => {
    if (!wantsOpen) return panel?.close();
    const focused = document.activeElement;
    openPanel([host, document.body].includes(focused) ? null : focused).catch(warnOfFailure);
  };
  if (wantsOpen !== null) followPage();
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
