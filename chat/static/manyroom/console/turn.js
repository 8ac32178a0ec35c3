// One turn of the transcript: its questions, progress, reply, outcome and actions.

import { showAlert } from "./alerts.js";
import { element, icon, iconButton, setChildren, setText, timestamp } from "./elements.js";
import { renderMarkdown } from "./markdown.js";
import { approvalView, attachmentsView, isWorthShowing, messageView, stepView } from "./parts.js";
import { downloadsView, showSource, SourcesView } from "./research.js";
import { sourcesIn } from "./sources.js";

const WHILE_ACTIVE = {
  queued: "Waiting for a worker",
  running: "Answering",
  cancelling: "Stopping",
};

/** How an attempt ended, in words, if it was not with a whole reply. */
export function shortfallOf({ attempt, messages }) {
  if (attempt?.status === "failed") return `No answer. ${attempt.error}`;
  if (attempt?.status !== "cancelled") return "";
  const hasReply = messages.some((message) => message.partial);
  return hasReply ? "Stopped. This reply is partial." : "Stopped before the reply began.";
}

export class TurnView {
  root = element("article", { className: "turn" });
  #messages = new Map();
  #steps = element("details", { className: "steps" }, element("summary"), element("ol"));
  #reply = element("div", { className: "reply" });
  #sourceList = new SourcesView();
  #outcome = element("p");
  #actions = element("div", { className: "actions" });
  #copy = iconButton("content_copy", "Copy reply", () => this.#copyReply());
  #retry;
  #delete;
  #onDecide;
  #sessionId;
  #sources = null;
  #downloads;
  #author;
  #files;
  #time;
  #text = "";
  #shown;

  constructor(sessionId, id, { onRetry, onDelete, onDecide }) {
    this.#sessionId = sessionId;
    this.root.onclick = ({ target }) => this.#openSource(target.closest("[data-source]"));
    this.#onDecide = onDecide;
    this.#retry = iconButton("refresh", "Retry", () => onRetry(id));
    this.#delete = iconButton("delete", "Delete", () => onDelete(id));
    this.#retry.append("Retry");
    this.#delete.append("Delete");
    this.#copy.append("Copy");
  }

  update(turn, { active, busy, waiting, readOnly }) {
    const { attempt, messages, draft } = turn;
    const reply = messages.find((message) => message.role === "assistant");
    const text = reply?.text ?? draft;
    const state = [attempt?.status, attempt?.steps.length, messages.length, active, busy, readOnly];
    if (text === this.#text && state.join() === this.#shown) return;
    this.#shown = state.join();

    // A source may arrive after the text that cites it.
    const sources = sourcesIn(attempt?.steps ?? []);
    if (text !== this.#text || sources?.size !== this.#sources?.size) {
      renderMarkdown(this.#reply, (this.#text = text), sources);
    }
    this.#sources = sources;
    if (sources) this.#sourceList.update(sources);
    if (sources && reply && attempt.status === "completed") {
      this.#downloads ??= downloadsView(this.#sessionId, attempt.id, sources.size > 0);
    }
    if (reply) this.#reply.id = `message-${reply.id}`;
    if (reply?.sender) this.#author ??= element("p", { className: "sender" }, reply.sender.name);
    if (reply) this.#files ??= attachmentsView(reply.segments);
    const steps = attempt?.steps.filter(isWorthShowing) ?? [];
    const asked = active && steps.at(-1)?.kind === "approval" && steps.at(-1);
    this.#updateSteps(steps, active);
    this.#updateOutcome(turn, active, waiting);
    if (asked) setText(this.#outcome, "Waiting for approval");
    this.#retry.disabled = busy;
    this.#time ??= attempt && timestamp(attempt.created_at);
    setChildren(this.#actions, [
      text && navigator.clipboard && this.#copy,
      ...(readOnly ? [] : [this.#retry, this.#delete]),
      this.#downloads,
      this.#time,
    ]);
    this.root.ariaBusy = String(active);
    setChildren(this.root, [
      ...messages.filter((each) => each !== reply).map((each) => this.#viewOf(each)),
      steps.length && this.#steps,
      sources?.size && this.#sourceList.root,
      this.#author,
      text && this.#reply,
      this.#files,
      asked && approvalView(asked, !readOnly && this.#onDecide),
      this.#outcome.textContent && this.#outcome,
      attempt && !active && this.#actions,
    ]);
  }

  #viewOf(message) {
    if (!this.#messages.has(message.id)) this.#messages.set(message.id, messageView(message));
    return this.#messages.get(message.id);
  }

  #updateSteps(steps, active) {
    const [summary, list] = this.#steps.children;
    if (steps.length === list.children.length) return;
    if (!list.children.length) this.#steps.open = active;
    setText(summary, steps.length === 1 ? "1 step" : `${steps.length} steps`);
    list.replaceChildren(...steps.map(stepView));
  }

  #updateOutcome(turn, active, waiting) {
    const status = turn.attempt?.status;
    const words = active ? WHILE_ACTIVE[status] : waiting ? "Waiting its turn" : shortfallOf(turn);
    const failed = status === "failed";
    this.#outcome.className = failed ? "banner problem" : `outcome ${active ? "working" : ""}`;
    this.#outcome.classList.toggle("waiting", waiting);
    setText(this.#outcome, words ?? "");
  }

  async #openSource(button) {
    if (!button) return;
    const { source: number } = button.dataset;
    await showSource(this.#sources.get(Number(number)));
    // A paragraph that was still streaming has been drawn again meanwhile.
    if (!button.isConnected) this.#reply.querySelector(`[data-source="${number}"]`)?.focus();
  }

  async #copyReply() {
    try {
      await navigator.clipboard.writeText(this.#text);
    } catch {
      return showAlert("The browser did not allow copying.");
    }
    this.#copy.replaceChildren(icon("check"), "Copied");
    setTimeout(() => this.#copy.replaceChildren(icon("content_copy"), "Copy"), 2000);
  }
}
