// The widget's message box, with its files and its Send and Stop buttons.

import { fitHeight, sendOnEnter } from "../lib/chat-ui.js";
import { element, setText } from "../lib/dom.js";
import { iconButton } from "./icons.js";
import { t, tn } from "./texts.js";

export class Composer {
  #textarea = element("textarea", { rows: 1, dir: "auto", placeholder: t("Write a message…") });
  #lengthError = element("div", { className: "length-error", role: "status" });
  #send = iconButton("send", t("Send"), () => this.#submit());
  #stop;
  #tray;
  #maxLength;
  #onSend;
  #onEdit;

  /** `edit` is called with the box's text whenever that changes. */
  constructor(maxLength, tray, { send, stop, edit }) {
    this.#tray = tray;
    this.#maxLength = maxLength;
    this.#onSend = send;
    this.#onEdit = edit;
    this.#stop = iconButton("stop", t("Stop the reply"), stop);
    Object.assign(this.#textarea, { ariaLabel: t("Message"), enterKeyHint: "send" });
    this.#textarea.oninput = () => this.#update();
    sendOnEnter(this.#textarea, () => this.#submit());
    const box = element("div", { className: "box" }, this.#textarea, tray.button, this.#stop, this.#send);
    this.node = element("div", { className: "composer" }, this.#lengthError, tray.node, box);
    this.#send.disabled = this.#stop.hidden = true;
  }

  focus() {
    this.#textarea.focus();
  }

  get text() {
    return this.#textarea.value;
  }

  set text(text) {
    this.#textarea.value = text;
    this.#update();
  }

  renderFiles() {
    this.#tray.render();
    this.#updateSendButton();
  }

  set busy(isBusy) {
    if (!isBusy && this.#stop.matches(":focus")) this.focus();
    this.#stop.hidden = !isBusy;
  }

  #submit() {
    this.#updateSendButton();
    if (this.#send.disabled) return this.#tray.explainWait();
    this.#onSend(this.#textarea.value.trim());
    this.text = "";
    this.focus();
  }

  #updateSendButton() {
    const { length } = [...this.#textarea.value.trim()];
    const isTooLong = length > this.#maxLength;
    const limit = tn(
      "Please keep it to {count} character.",
      "Please keep it to {count} characters.",
      this.#maxLength,
    );
    setText(this.#lengthError, isTooLong ? limit : "");
    this.#send.disabled = !(length || this.#tray.hasFiles) || isTooLong || !this.#tray.isReady;
  }

  #update() {
    this.#updateSendButton();
    fitHeight(this.#textarea);
    this.#onEdit(this.text);
  }
}
