// Where the visitor writes.

import { element, setText } from "../console/elements.js";
import { iconButton } from "./icons.js";

const IME_KEY = 229; // Safari ends the composition before the Enter that confirms it.

export class Composer {
  #field = element("textarea", { rows: 1, dir: "auto", placeholder: "Write a message…" });
  #excess = element("div", { className: "excess", role: "status" });
  #send = iconButton("send", "Send", () => this.#submit());
  #stop;
  #longest;
  #onsend;

  constructor(longest, { send, stop }) {
    this.#longest = longest;
    this.#onsend = send;
    this.#stop = iconButton("stop", "Stop the reply", stop);
    Object.assign(this.#field, { ariaLabel: "Message", enterKeyHint: "send" });
    this.#field.oninput = () => this.#fit();
    this.#field.onkeydown = (event) => {
      const isComposing = event.isComposing || event.keyCode === IME_KEY;
      if (event.key !== "Enter" || event.shiftKey || isComposing) return;
      event.preventDefault();
      this.#submit();
    };
    const box = element("div", { className: "box" }, this.#field, this.#stop, this.#send);
    this.node = element("div", { className: "composer" }, this.#excess, box);
    this.#send.disabled = this.#stop.hidden = true;
  }

  focus() {
    this.#field.focus();
  }

  set busy(isBusy) {
    if (!isBusy && this.#stop.matches(":focus")) this.focus();
    this.#stop.hidden = !isBusy;
  }

  #submit() {
    if (this.#send.disabled) return;
    this.#onsend(this.#field.value.trim());
    this.#field.value = "";
    this.#fit();
    this.focus();
  }

  #fit() {
    const { length } = [...this.#field.value.trim()];
    const isTooLong = length > this.#longest;
    const limit = `Please keep it to ${this.#longest.toLocaleString("en")} characters.`;
    setText(this.#excess, isTooLong ? limit : "");
    this.#send.disabled = !length || isTooLong;
    this.#field.style.height = "auto";
    this.#field.style.height = `${this.#field.scrollHeight}px`;
  }
}
