// The widget's scrolling list of messages.

import { AutoScroll } from "../lib/chat-ui.js";
import { element, setChildren } from "../lib/dom.js";
import { MarkdownRenderer } from "../lib/markdown.js";
import { describeProblem } from "./errors.js";
import { fileButton } from "./files.js";
import { textButton } from "./icons.js";
import { choice, Rating, ReplyButtons } from "./reply-controls.js";
import { t } from "./texts.js";

const markdown = new MarkdownRenderer({
  a: { rel: "noopener noreferrer nofollow" },
  pre: { tabIndex: 0 },
  imageLabel: (name) => t("Image: {name}", { name }),
});

export class Transcript {
  // `ariaLive` is off, or a screen reader would repeat a reply each time that it grows.
  node = element("div", { className: "transcript", role: "log", ariaLive: "off", tabIndex: 0 });
  #conversation;
  #onError;
  #onEdit;
  #releaseFocus;
  #greeting;
  #suggestions;
  #hasRatings;
  #rows = new Map();
  /** The buttons and the rating of each row, which change while the row stays. */
  #controls = new WeakMap();
  #draft = element("div", { className: "bubble markdown" });
  #dots = element("div", { className: "bubble dots", role: "img", ariaLabel: t("Writing a reply") });
  #reply = element("div", { className: "row assistant" });
  #draftText = "";
  #autoScroll = new AutoScroll(this.node);

  /**
   * `onError` shows an error. `onEdit` moves outbox entries to the message box. `releaseFocus` is
   * called before a focused row is removed.
   */
  constructor(conversation, config, { onError, onEdit, releaseFocus }) {
    const { greeting, suggested_questions: questions = [] } = config;
    this.#hasRatings = config.ratings;
    this.#conversation = conversation;
    this.#onError = onError;
    this.#onEdit = onEdit;
    this.#releaseFocus = releaseFocus;
    this.#greeting = greeting && this.#message({ role: "assistant", text: greeting, files: [] });
    const ask = (question) => choice(question, () => (releaseFocus(), conversation.send(question)));
    const group = { className: "choices", role: "group", ariaLabel: t("Suggested questions") };
    this.#suggestions = questions.length && element("div", group, ...questions.map(ask));
    this.#dots.append(element("i"), element("i"), element("i"));
    this.node.ariaLabel = t("Messages");
    this.node.addEventListener("preview", () => this.#autoScroll.enabled && this.scrollToEnd());
  }

  scrollToEnd() {
    this.#autoScroll.scrollToEnd();
  }

  render() {
    const { messages, outbox, replyId, draft } = this.#conversation;
    const rows = new Map();
    const keep = (key, create) => rows.set(key, this.#rows.get(key) ?? create());
    for (const message of messages) keep(message.id, () => this.#message(message));
    if (replyId) keep(this.#reply, () => this.#reply);
    for (const entry of outbox.entries.filter(({ isShown }) => !isShown)) {
      keep(entry.error ?? entry.delayedBy ?? entry, () => this.#unsent(entry));
    }
    this.#rows = rows;
    if (draft !== this.#draftText) markdown.render(this.#draft, (this.#draftText = draft));
    setChildren(this.#reply, [draft.trim() ? this.#draft : this.#dots]);
    setChildren(this.node, [this.#greeting, !rows.size && this.#suggestions, ...rows.values()]);
    for (const row of rows.values()) this.#controls.get(row)?.forEach((each) => each.render());
    if (this.#autoScroll.enabled) this.scrollToEnd();
  }

  /** Return a rendered message's text, without its markup. */
  plainText(message) {
    return this.#rows.get(message.id)?.innerText ?? "";
  }

  #message(message) {
    const { id, role, name, text, partial, files, buttons, created_at: sentAt } = message;
    const bubble = element("div", { className: "bubble", dir: "auto" });
    if (sentAt) bubble.title = new Date(sentAt).toLocaleString();
    // A reply with a name was typed by a person, so it is not Markdown.
    if (role === "assistant" && !name) {
      bubble.classList.add("markdown");
      markdown.render(bubble, text);
    } else bubble.append(text);
    const speakers = { user: t("You"), assistant: t("Assistant"), notice: t("Notice") };
    const speaker = name || speakers[role];
    const isReply = id && role === "assistant";
    const controls = [
      buttons?.length && new ReplyButtons(this.#conversation, message, this.#releaseFocus),
      isReply && this.#hasRatings && new Rating(this.#conversation, id),
    ].filter(Boolean);
    const row = element(
      "div",
      { className: `row ${role}` },
      element("div", { className: name ? "caption" : "visually-hidden", dir: "auto" }, speaker),
      text.trim() && bubble,
      ...files.map((file) => fileButton(this.#conversation.api, file, this.#onError)),
      partial && element("div", { className: "caption" }, t("This reply is incomplete.")),
      ...controls.map(({ node }) => node),
    );
    this.#controls.set(row, controls);
    return row;
  }

  #unsent(entry) {
    const row = this.#message({ role: "user", text: entry.text, files: entry.files ?? [] });
    row.classList.add("unsent");
    const problem = describeProblem(entry, this.#conversation.isAnonymous);
    if (!problem) return row;
    // An edited message gets a new id, so one that may be stored could arrive twice.
    const isEditable = entry.error && !entry.mayBeStored && !entry.buttonToken;
    const action = (label, act) => textButton(label, () => (this.#releaseFocus(), act()));
    row.append(
      element("div", { className: "caption", role: "alert" }, problem),
      element(
        "div",
        {},
        entry.error && action(t("Try again"), () => this.#conversation.outbox.send(entry)),
        isEditable && action(t("Edit"), () => this.#onEdit([entry])),
        action(t("Discard"), () => this.#conversation.discard(entry)),
      ),
    );
    return row;
  }
}
