// The panel: beside the page on a desktop, and in its place on a phone.

import { element, setText } from "../console/elements.js";
import { Composer } from "./composer.js";
import { iconButton, textButton } from "./icons.js";
import { Transcript } from "./transcript.js";
import { TROUBLE } from "./wording.js";

const SMALL = matchMedia("(max-width: 520px), (max-height: 440px)");
const PROBLEM_MS = 6000;

export class Panel {
  #dialog = element("dialog", { className: "panel" });
  #status = element("div", { className: "status", role: "status" });
  #announcer = element("div", { className: "unseen", ariaLive: "polite" });
  #anew = iconButton("anew", "New conversation", () => this.#askToStartAnew());
  #question = element("div", { className: "question", role: "group", hidden: true });
  #problem = "";
  #isRenderDue = false;
  #launcher;
  #conversation;
  #transcript;
  #composer;

  constructor({ root, launcher, config, conversation }) {
    this.#launcher = launcher;
    this.#conversation = conversation;
    this.#transcript = new Transcript(conversation, config.greeting, {
      tell: (problem) => this.#tell(problem),
      leave: () => this.#composer.focus(),
    });
    this.#composer = new Composer(config.max_message_length, {
      send: (text) => {
        conversation.outbox.add(text);
        this.#transcript.toEnd();
      },
      stop: () => conversation.stop().catch(() => this.#tell("The reply could not be stopped.")),
    });
    const title = element("h2", { dir: "auto" }, config.title);
    const close = iconButton("close", "Close", () => this.#close());
    this.#dialog.ariaLabel = config.title;
    this.#dialog.append(
      element("div", { className: "header" }, title, this.#anew, close),
      ...[this.#question, this.#transcript.node, this.#status, this.#composer.node],
      this.#announcer,
    );
    root.append(this.#dialog);
    this.#listen();
  }

  open() {
    this.#launcher.hidden = true;
    this.#dialog.close();
    if (SMALL.matches) this.#dialog.showModal();
    else this.#dialog.show();
    this.#render();
    // On a phone the keyboard would cover what the visitor came back to read.
    if (matchMedia("(pointer: coarse)").matches) this.#transcript.node.focus();
    else this.#composer.focus();
  }

  #listen() {
    this.#conversation.addEventListener("change", () => this.#renderSoon());
    this.#conversation.addEventListener("reply", ({ detail }) => {
      if (!this.#dialog.open) return;
      this.#transcript.render();
      this.#announcer.replaceChildren(this.#transcript.spoken(detail));
    });
    this.#dialog.onclose = () => this.#dialog.open || (this.#launcher.hidden && this.#close());
    this.#dialog.onkeydown = (event) => {
      if (event.key !== "Escape" || event.isComposing) return;
      event.preventDefault();
      if (this.#question.hidden) this.#close();
      else this.#dropQuestion();
    };
    SMALL.addEventListener("change", () => this.#dialog.open && this.open());
    // A phone's keyboard shrinks only the visual viewport.
    for (const type of ["resize", "scroll"]) {
      visualViewport.addEventListener(type, () => {
        const { height, offsetTop, scale } = visualViewport;
        this.#dialog.style.setProperty("--seen-height", scale > 1 ? "" : `${height}px`);
        this.#dialog.style.setProperty("--seen-top", scale > 1 ? "" : `${offsetTop}px`);
      });
    }
  }

  #close() {
    this.#question.hidden = true;
    this.#launcher.hidden = false;
    this.#dialog.close();
    this.#launcher.focus();
  }

  #askToStartAnew() {
    const words = "Start a new conversation? You will not be able to return to this one.";
    const cancel = textButton("Cancel", () => this.#dropQuestion());
    const confirm = textButton("Start new", () => {
      this.#conversation.startAnew();
      this.#announcer.replaceChildren();
      this.#dropQuestion();
    });
    Object.assign(this.#question, { hidden: false, ariaLabel: words });
    this.#question.replaceChildren(element("p", {}, words), cancel, confirm);
    cancel.focus();
  }

  #dropQuestion() {
    this.#question.hidden = true;
    this.#composer.focus();
  }

  #tell(problem) {
    this.#problem = problem;
    this.#render();
    setTimeout(() => {
      if (this.#problem === problem) this.#problem = "";
      this.#render();
    }, PROBLEM_MS);
  }

  #renderSoon() {
    if (this.#isRenderDue) return;
    this.#isRenderDue = true;
    requestAnimationFrame(() => {
      this.#isRenderDue = false;
      this.#render();
    });
  }

  #render() {
    if (!this.#dialog.open) return;
    const { messages, outbox, replyId, trouble } = this.#conversation;
    this.#anew.hidden = !messages.length && !outbox.entries.length;
    this.#composer.busy = Boolean(replyId);
    setText(this.#status, this.#problem || TROUBLE[trouble] || "");
    this.#transcript.render();
    this.#conversation.markRead();
  }
}
