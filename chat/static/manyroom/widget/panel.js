// The chat panel. It floats over the page on a desktop, and fills the screen on a phone.

import { oncePerFrame } from "../lib/chat-ui.js";
import { element, setText } from "../lib/dom.js";
import { Composer } from "./composer.js";
import { CONNECTION_PROBLEMS } from "./errors.js";
import { FileTray } from "./files.js";
import { HandoffBar } from "./handoff.js";
import { iconButton, textButton } from "./icons.js";
import { t } from "./texts.js";
import { Transcript } from "./transcript.js";

const SMALL_SCREEN = matchMedia("(max-width: 520px), (max-height: 440px)");
const ERROR_VISIBLE_MS = 6000;

export class Panel {
  #dialog = element("dialog", { className: "panel" });
  #status = element("div", { className: "status", role: "status" });
  #announcer = element("div", { className: "visually-hidden", ariaLive: "polite" });
  #newConversation = iconButton("compose", t("New conversation"), () => this.#confirmStartNew());
  #confirmation = element("div", { className: "confirmation", role: "group", hidden: true });
  #error = "";
  #launcher;
  #conversation;
  #tabStorage;
  #transcript;
  #composer;
  #handoff;
  /** The host page's element that had the focus when its script opened the panel. */
  #opener = null;

  constructor({ root, launcher, config, conversation, tabStorage }) {
    this.#launcher = launcher;
    this.#conversation = conversation;
    this.#tabStorage = tabStorage;
    const onError = (message) => this.#showError(message);
    const releaseFocus = () => this.#focus();
    this.#handoff = new HandoffBar(conversation, config, { onError, releaseFocus });
    const tray = new FileTray(conversation, this.#dialog, { onError, releaseFocus });
    this.#transcript = new Transcript(conversation, config, {
      onError,
      onEdit: (entries) => this.#returnToComposer(entries),
      releaseFocus,
    });
    this.#composer = new Composer(config.max_message_length, tray, {
      send: (text) => {
        conversation.send(text, { files: conversation.uploads.takeAll() });
        this.#transcript.scrollToEnd();
      },
      edit: (text) => (conversation.typedText = text),
      stop: () =>
        conversation.stop().catch(() => this.#showError(t("The reply could not be stopped."))),
    });
    const title = element("h2", { dir: "auto" }, config.title);
    const close = iconButton("close", t("Close"), () => this.#close());
    this.#dialog.ariaLabel = config.title;
    this.#dialog.append(
      element("div", { className: "header" }, logo(config), title, this.#newConversation, close),
      ...[this.#confirmation, this.#transcript.node, this.#handoff.node, this.#status],
      ...[this.#composer.node, this.#announcer],
    );
    root.append(this.#dialog);
    this.#listen();
  }

  open(opener = this.#opener) {
    this.#opener = opener;
    this.#show();
    this.#focus();
  }

  /** Close the panel. The focus moves only if it is inside. */
  close() {
    if (this.#dialog.matches(":focus-within")) this.#close();
    else this.#hide();
  }

  #focus() {
    // On a touch screen, focusing the message box would open the keyboard over the messages.
    if (matchMedia("(pointer: coarse)").matches) this.#transcript.node.focus();
    else this.#composer.focus();
  }

  /** Open or close the panel as the visitor left it on the previous page. */
  restore() {
    const openedAt = this.#tabStorage.get("open");
    // A panel that fills the screen would hide the page that the visitor has just gone to.
    const isInTheWay = SMALL_SCREEN.matches && openedAt !== location.href;
    if (!openedAt || isInTheWay) this.#hide();
    else if (!this.#dialog.open) this.#fitScreen();
  }

  /** Show the panel in the form that suits the screen, but never take the host page's focus. */
  #fitScreen() {
    const isPageFocused = ![document.body, this.#dialog.getRootNode().host].includes(
      document.activeElement,
    );
    if (SMALL_SCREEN.matches && isPageFocused) return this.#hide();
    this.#show();
    if (SMALL_SCREEN.matches) this.#transcript.node.focus({ focusVisible: false });
  }

  #show() {
    this.#tabStorage.set("open", location.href);
    this.#launcher.hidden = true;
    this.#dialog.close();
    if (SMALL_SCREEN.matches) this.#dialog.showModal();
    else this.#dialog.open = true; // Unlike `show()`, this does not move the focus.
    this.#composer.text = this.#conversation.typedText;
    this.#render();
  }

  #hide() {
    this.#tabStorage.set("open", null);
    this.#confirmation.hidden = true;
    this.#launcher.hidden = false;
    this.#dialog.close();
  }

  #listen() {
    this.#conversation.addEventListener("change", oncePerFrame(() => this.#render()));
    this.#conversation.addEventListener("reply", ({ detail }) => {
      if (!this.#dialog.open) return;
      this.#transcript.render();
      this.#announcer.replaceChildren(this.#transcript.plainText(detail));
    });
    this.#conversation.addEventListener("switch", () => {
      this.#composer.text = this.#conversation.typedText;
      this.#announcer.replaceChildren();
      this.#confirmation.hidden = true;
      setText(this.#status, (this.#error = "")); // An error may name a file.
      this.#composer.renderFiles();
      this.#handoff.render();
      this.#transcript.render(); // A closed panel must not keep the previous person's messages.
    });
    this.#dialog.onclose = () => this.#dialog.open || (this.#launcher.hidden && this.#close());
    this.#dialog.onkeydown = (event) => {
      if (event.key !== "Escape" || event.isComposing) return;
      event.preventDefault();
      if (this.#confirmation.hidden) this.#close();
      else this.#hideConfirmation();
    };
    SMALL_SCREEN.addEventListener("change", () => {
      if (this.#dialog.matches(":focus-within")) this.open();
      else if (this.#dialog.open) this.#fitScreen();
    });
    // A phone's keyboard shrinks only the visual viewport, so the panel is fitted to that.
    for (const type of ["resize", "scroll"]) {
      visualViewport.addEventListener(type, () => {
        const { height, offsetTop, scale } = visualViewport;
        this.#dialog.style.setProperty("--viewport-height", scale > 1 ? "" : `${height}px`);
        this.#dialog.style.setProperty("--viewport-top", scale > 1 ? "" : `${offsetTop}px`);
      });
    }
  }

  #close() {
    this.#hide();
    this.#launcher.focus();
    this.#opener?.focus(); // This does nothing if that element is gone or hidden.
  }

  /** Move outbox entries to the message box, ahead of what it holds. */
  #returnToComposer(entries) {
    const written = entries.filter(({ buttonToken }) => !buttonToken);
    for (const { files = [], error } of written) {
      this.#conversation.uploads.putBack(files, { areExpired: error?.code === "file_expired" });
    }
    const texts = [...written.map(({ text }) => text), this.#composer.text];
    this.#composer.text = texts.filter(Boolean).join("\n\n");
    for (const entry of entries) this.#conversation.discard(entry);
  }

  #confirmStartNew() {
    const question = t("Start a new conversation? You will not be able to return to this one.");
    const cancel = textButton(t("Cancel"), () => this.#hideConfirmation());
    const confirm = textButton(t("Start new"), () => {
      this.#returnToComposer(this.#conversation.outbox.entries.filter((each) => !each.messageId));
      this.#conversation.startNew();
      this.#announcer.replaceChildren();
      this.#hideConfirmation();
    });
    Object.assign(this.#confirmation, { hidden: false, ariaLabel: question });
    this.#confirmation.replaceChildren(element("p", {}, question), cancel, confirm);
    cancel.focus();
  }

  #hideConfirmation() {
    this.#confirmation.hidden = true;
    this.#composer.focus();
  }

  #showError(message) {
    this.#error = message;
    this.#render();
    setTimeout(() => {
      if (this.#error === message) this.#error = "";
      this.#render();
    }, ERROR_VISIBLE_MS);
  }

  #render() {
    if (!this.#dialog.open) return;
    const { messages, outbox, replyId, connectionProblem, isAnonymous } = this.#conversation;
    this.#newConversation.hidden = !isAnonymous || (!messages.length && !outbox.entries.length);
    this.#composer.busy = Boolean(replyId);
    setText(this.#status, this.#error || CONNECTION_PROBLEMS[connectionProblem]?.() || "");
    this.#composer.renderFiles();
    this.#handoff.render();
    this.#transcript.render();
    this.#conversation.markRead();
  }
}

/** Return the logo. It disappears if it cannot be loaded, as under a strict `img-src` policy. */
function logo({ logo_url: src }) {
  const properties = { className: "logo", alt: "", referrerPolicy: "no-referrer" };
  return src && element("img", { ...properties, onerror: ({ target }) => target.remove(), src });
}
