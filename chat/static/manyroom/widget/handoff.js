// The line above the message box that says who answers, with the "Talk to a person" button.

import { element, setText } from "../lib/dom.js";
import { describeError } from "./errors.js";
import { textButton } from "./icons.js";
import { t } from "./texts.js";

export class HandoffBar {
  #state = element("span", { ariaLive: "polite" });
  #button = textButton(t("Talk to a person"), () => this.#ask());
  node = element("div", { className: "handoff" }, this.#state, this.#button);
  #conversation;
  #isOffered;
  /** Maps the default name of the staff to its form in the visitor's language. */
  #staffNames;
  #onError;
  #releaseFocus;

  constructor(conversation, config, { onError, releaseFocus }) {
    this.#conversation = conversation;
    this.#isOffered = config.handoff;
    this.#staffNames = new Map(Object.entries(config.staff_names ?? {}));
    this.#onError = onError;
    this.#releaseFocus = releaseFocus;
  }

  render() {
    const { handling, staffName } = this.#conversation;
    const name = this.#staffNames.get(staffName) ?? staffName;
    const states = {
      waiting: t("Waiting for a person…"),
      human: t("You are talking to {name}.", { name }),
      resolved: t("Resolved. You can write again at any time."),
    };
    setText(this.#state, states[handling] ?? "");
    this.node.dataset.handling = handling;
    const isHidden = !this.#isOffered || ["waiting", "human"].includes(handling);
    if (isHidden && this.#button.matches(":focus")) this.#releaseFocus();
    this.#button.hidden = isHidden;
  }

  async #ask() {
    if (this.#button.ariaDisabled) return;
    this.#button.ariaDisabled = "true";
    try {
      await this.#conversation.askForPerson();
    } catch (error) {
      const cause = describeError(error, this.#conversation.isAnonymous);
      if (error.name !== "AbortError") this.#onError(`${t("Not sent.")} ${cause}`);
    }
    this.#button.ariaDisabled = null;
  }
}
