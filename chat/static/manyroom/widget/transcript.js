// The widget's scrolling list of messages.

import { AutoScroll } from "../lib/chat-ui.js";
import { element, setChildren } from "../lib/dom.js";
import { MarkdownRenderer } from "../lib/markdown.js";
import { describeProblem } from "./errors.js";
import { icon, textButton } from "./icons.js";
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
  #rows = new Map();
  #draft = element("div", { className: "bubble markdown" });
  #dots = element("div", { className: "bubble dots", role: "img", ariaLabel: t("Writing a reply") });
  #reply = element("div", { className: "row assistant" });
  #draftText = "";
  #autoScroll = new AutoScroll(this.node);

  /**
   * `onError` shows an error. `onEdit` moves outbox entries to the message box. `releaseFocus` is
   * called before a focused row is removed.
   */
  constructor(conversation, greeting, { onError, onEdit, releaseFocus }) {
    this.#conversation = conversation;
    this.#onError = onError;
    this.#onEdit = onEdit;
    this.#releaseFocus = releaseFocus;
    this.#greeting = greeting && this.#message({ role: "assistant", text: greeting, files: [] });
    this.#dots.append(element("i"), element("i"), element("i"));
    this.node.ariaLabel = t("Messages");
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
    setChildren(this.node, [this.#greeting, ...rows.values()]);
    if (this.#autoScroll.enabled) this.scrollToEnd();
  }

  /** Return a rendered message's text, without its markup. */
  plainText(message) {
    return this.#rows.get(message.id)?.innerText ?? "";
  }

  #message({ role, name, text, partial, files, created_at: sentAt }) {
    const bubble = element("div", { className: "bubble", dir: "auto" });
    if (sentAt) bubble.title = new Date(sentAt).toLocaleString();
    // A reply with a name was typed by a person, so it is not Markdown.
    if (role === "assistant" && !name) {
      bubble.classList.add("markdown");
      markdown.render(bubble, text);
    } else bubble.append(text);
    const speakers = { user: t("You"), assistant: t("Assistant"), notice: t("Notice") };
    const speaker = name || speakers[role];
    return element(
      "div",
      { className: `row ${role}` },
      element("div", { className: name ? "caption" : "visually-hidden" }, speaker),
      text.trim() && bubble,
      ...files.map((file) => this.#file(file)),
      partial && element("div", { className: "caption" }, t("This reply is incomplete.")),
    );
  }

  #unsent(entry) {
    const row = this.#message({ role: "user", text: entry.text, files: [] });
    row.classList.add("unsent");
    const problem = describeProblem(entry, this.#conversation.isAnonymous);
    if (!problem) return row;
    const action = (label, act) => textButton(label, () => (this.#releaseFocus(), act()));
    row.append(
      element("div", { className: "caption", role: "alert" }, problem),
      element(
        "div",
        {},
        entry.error && action(t("Try again"), () => this.#conversation.outbox.send(entry)),
        // An edited message gets a new id, so one that may be stored could arrive twice.
        entry.error && !entry.mayBeStored && action(t("Edit"), () => this.#onEdit([entry])),
        action(t("Discard"), () => this.#conversation.discard(entry)),
      ),
    );
    return row;
  }

  #file({ id, name }) {
    const download = async () => {
      try {
        const href = URL.createObjectURL(await this.#conversation.api.file(id));
        element("a", { href, download: name }).click();
        setTimeout(() => URL.revokeObjectURL(href), 60_000);
      } catch {
        this.#onError(t("{name} could not be downloaded.", { name }));
      }
    };
    const ariaLabel = t("Download {name}", { name });
    const properties = { className: "file", ariaLabel, onclick: download };
    return element("button", properties, icon("file"), element("span", {}, name || t("File")));
  }
}
