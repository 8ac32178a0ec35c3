// The scrolling list of messages.

import { element, setChildren } from "../console/elements.js";
import { icon, textButton } from "./icons.js";
import { renderMarkdown } from "./markdown.js";
import { explain } from "./wording.js";

const NEAR_END_PX = 40;

export class Transcript {
  // Not live itself, or a screen reader would read a growing reply again and again.
  node = element("div", { className: "transcript", role: "log", ariaLive: "off", tabIndex: 0 });
  #conversation;
  #tell;
  #leave;
  #greeting;
  #rows = new Map();
  #draft = element("div", { className: "bubble markdown" });
  #dots = element("div", { className: "bubble dots", role: "img", ariaLabel: "Writing a reply" });
  #reply = element("div", { className: "row assistant" });
  #drafted = "";
  #followsEnd = true;

  /** `tell` shows a problem, and `leave` takes the focus from a row that is about to go. */
  constructor(conversation, greeting, { tell, leave }) {
    this.#conversation = conversation;
    this.#tell = tell;
    this.#leave = leave;
    this.#greeting = greeting && this.#message({ role: "assistant", text: greeting, files: [] });
    this.#dots.append(element("i"), element("i"), element("i"));
    this.node.ariaLabel = "Messages";
    let lastTop = 0;
    this.node.onscroll = () => {
      const { scrollHeight, scrollTop, clientHeight } = this.node;
      if (scrollHeight - scrollTop - clientHeight < NEAR_END_PX) this.#followsEnd = true;
      else if (scrollTop < lastTop) this.#followsEnd = false;
      lastTop = scrollTop;
    };
    new ResizeObserver(() => this.#followsEnd && this.toEnd()).observe(this.node);
  }

  toEnd() {
    this.#followsEnd = true;
    this.node.scrollTop = this.node.scrollHeight;
  }

  render() {
    const { messages, outbox, replyId, draft } = this.#conversation;
    const rows = new Map();
    const keep = (key, make) => rows.set(key, this.#rows.get(key) ?? make());
    for (const message of messages) keep(message.id, () => this.#message(message));
    if (replyId) keep(this.#reply, () => this.#reply);
    for (const entry of outbox.entries) keep(entry.error ?? entry, () => this.#unsent(entry));
    this.#rows = rows;
    if (draft !== this.#drafted) renderMarkdown(this.#draft, (this.#drafted = draft));
    setChildren(this.#reply, [draft.trim() ? this.#draft : this.#dots]);
    setChildren(this.node, [this.#greeting, ...rows.values()]);
    if (this.#followsEnd) this.toEnd();
  }

  /** A message's words without its markup. */
  spoken(message) {
    return this.#rows.get(message.id)?.innerText ?? "";
  }

  #message({ role, name, text, partial, files, created_at: sentAt }) {
    const bubble = element("div", { className: "bubble", dir: "auto" });
    if (sentAt) bubble.title = new Date(sentAt).toLocaleString();
    if (role === "assistant") {
      bubble.classList.add("markdown");
      renderMarkdown(bubble, text);
    } else bubble.append(text);
    const speaker = name || { user: "You", assistant: "Assistant", notice: "Notice" }[role];
    return element(
      "div",
      { className: `row ${role}` },
      element("div", { className: name ? "caption" : "unseen" }, speaker),
      text.trim() && bubble,
      ...files.map((file) => this.#file(file)),
      partial && element("div", { className: "caption" }, "Stopped"),
    );
  }

  #unsent(entry) {
    const row = this.#message({ role: "user", text: entry.text, files: [] });
    row.classList.add("unsent");
    if (!entry.error) return row;
    const action = (label, act) => textButton(label, () => (this.#leave(), act()));
    row.append(
      element("div", { className: "caption", role: "alert" }, `Not sent. ${explain(entry.error)}`),
      element(
        "div",
        {},
        action("Try again", () => this.#conversation.outbox.send(entry)),
        action("Discard", () => this.#conversation.discard(entry)),
      ),
    );
    return row;
  }

  #file({ id, name }) {
    const download = async () => {
      try {
        const href = URL.createObjectURL(await this.#conversation.server.file(id));
        element("a", { href, download: name }).click();
        setTimeout(() => URL.revokeObjectURL(href), 60_000);
      } catch {
        this.#tell(`${name} could not be downloaded.`);
      }
    };
    const properties = { className: "file", ariaLabel: `Download ${name}`, onclick: download };
    return element("button", properties, icon("file"), element("span", {}, name || "File"));
  }
}
