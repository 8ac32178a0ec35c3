// The controls below a reply: its buttons, and the thumbs that rate it.

import { element, setChildren, setText } from "../lib/dom.js";
import { describeError } from "./errors.js";
import { icon, iconButton, textButton } from "./icons.js";
import { t } from "./texts.js";

const MAX_COMMENT_LENGTH = 2000;
const SAFE_URL = /^(https?|mailto|tel):/i;

export function choice(label, onclick) {
  return element("button", { type: "button", className: "choice", dir: "auto", onclick }, label);
}

function link({ label, url }) {
  const properties = { className: "choice", dir: "auto", target: "_blank", title: url, href: url };
  const rel = "noopener noreferrer nofollow";
  return SAFE_URL.test(url) && element("a", { ...properties, rel }, label, icon("link"));
}

export class ReplyButtons {
  #note = element("div", { className: "caption", ariaLive: "polite" });
  #conversation;
  #message;

  constructor(conversation, message, releaseFocus) {
    this.#conversation = conversation;
    this.#message = message;
    const press = (button) => () => (releaseFocus(), conversation.press(message, button));
    const nodes = message.buttons.map((each) => (each.url ? link(each) : choice(each.label, press(each))));
    const group = element("div", { className: "choices", role: "group", ariaLabel: t("Choices") }, ...nodes);
    this.node = element("div", { className: "controls" }, group, this.#note);
  }

  render() {
    const buttons = this.node.querySelectorAll("button");
    const state = buttons.length ? this.#conversation.buttonState(this.#message) : "";
    for (const button of buttons) button.disabled = Boolean(state);
    const notes = { used: t("You have made your choice."), stale: t("These buttons no longer work.") };
    setText(this.#note, notes[state] ?? "");
  }
}

export class Rating {
  #thumbs = {
    up: iconButton("up", t("Good reply"), () => this.#toggle("up")),
    down: iconButton("down", t("Bad reply"), () => this.#toggle("down")),
  };
  #addComment = textButton(t("Add a comment"), () => this.#openForm());
  #note = element("span", { className: "caption", ariaLive: "polite" });
  #bar = element("div", { className: "thumbs" }, ...Object.values(this.#thumbs), this.#addComment, this.#note);
  node = element("div", { className: "controls" }, this.#bar);
  #form = null;
  #error = "";
  #isSaving = false;
  #conversation;
  #messageId;

  constructor(conversation, messageId) {
    this.#conversation = conversation;
    this.#messageId = messageId;
  }

  get #stored() {
    return this.#conversation.ratings[this.#messageId] ?? {};
  }

  render() {
    const { rating, has_comment: hasComment } = this.#stored;
    for (const [name, thumb] of Object.entries(this.#thumbs)) thumb.ariaPressed = name === rating;
    this.#addComment.hidden = !rating || hasComment || Boolean(this.#form);
    setText(this.#note, this.#error || (hasComment ? t("Thank you for your comment.") : ""));
    setChildren(this.node, [this.#bar, rating && this.#form]);
  }

  #toggle(rating) {
    this.#save(rating === this.#stored.rating ? null : rating);
  }

  /** Return whether the rating was stored. If it was not, the comment stays in its box. */
  async #save(rating, comment) {
    if (this.#isSaving) return false;
    this.#isSaving = true;
    try {
      await this.#conversation.rate(this.#messageId, rating, comment);
      this.#error = "";
    } catch (error) {
      this.#error = `${t("Not sent.")} ${describeError(error, false)}`;
    }
    this.#isSaving = false;
    this.render();
    return !this.#error;
  }

  #openForm() {
    const text = element("textarea", { rows: 2, dir: "auto", maxLength: MAX_COMMENT_LENGTH });
    text.ariaLabel = text.placeholder = t("Your comment");
    const send = textButton(t("Send"), async () => {
      if (await this.#save(this.#stored.rating, text.value)) this.#closeForm();
    });
    const cancel = textButton(t("Cancel"), () => this.#closeForm());
    this.#form = element("div", { className: "comment" }, text, send, cancel);
    this.#form.onkeydown = (event) => {
      if (event.key !== "Escape" || event.isComposing) return;
      event.preventDefault();
      event.stopPropagation(); // The panel stays open.
      this.#closeForm();
    };
    this.render();
    text.focus();
    this.#form.scrollIntoView({ block: "nearest" });
  }

  #closeForm() {
    this.#form = null;
    this.render();
    this.#thumbs[this.#stored.rating]?.focus();
  }
}
