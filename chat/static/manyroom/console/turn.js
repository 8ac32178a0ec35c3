// One turn of the transcript: its questions, progress, reply, outcome and actions.

import { element, setChildren, setText } from "../lib/dom.js";
import { showAlert } from "./alerts.js";
import { ratingView } from "./annotations.js";
import { icon, iconButton, timestamp } from "./elements.js";
import { renderMarkdown } from "./markdown.js";
import {
  approvalView,
  attachmentsView,
  buttonsView,
  isVisibleStep,
  messageView,
  showTranscripts,
  stepView,
  warningView,
} from "./parts.js";
import { downloadsView, showSource, SourcesView } from "./research.js";
import { sourcesIn } from "./sources.js";

const ACTIVE_LABELS = {
  queued: "Waiting for a worker",
  running: "Answering",
  cancelling: "Stopping",
};

/** Describe how a turn's attempt failed, was cancelled or chose not to reply. Otherwise return "". */
export function failureText({ attempt, messages }) {
  const silence = attempt?.steps.find(({ kind }) => kind === "no_reply");
  if (silence) return silence.text;
  if (attempt?.status === "failed") return `No answer. ${attempt.error}`;
  if (attempt?.status !== "cancelled") return "";
  const hasReply = messages.some((message) => message.partial);
  return hasReply ? "Stopped. This reply is partial." : "Stopped before the reply began.";
}

/** Return whether a turn has no attempt yet, but is going to get one. */
export function awaitsAttempt({ attempt, messages: [first] }) {
  return !attempt && !first.unanswered && (first.role === "user" || Boolean(first.envelope));
}

/** Return a key that changes with the message: if it goes unanswered, or a quote is emptied. */
function versionOf({ id, segments, unanswered }) {
  const quotes = segments.filter(({ type, text }) => type === "quote" && text);
  return `${id} ${quotes.length} ${unanswered?.stage}`;
}

/** Return the files that an attempt has attached, as segments. A failure leaves no reply to hold them. */
function filesOf({ steps }) {
  const attached = steps.filter(({ kind }) => kind === "file");
  return attached.map(({ text, data }) => ({ type: "file", name: text, attachment_id: data.attachment_id }));
}

export class TurnView {
  root = element("article", { className: "turn" });
  #messages = new Map();
  #steps = element("details", { className: "steps" }, element("summary"), element("ol"));
  #reply = element("div", { className: "reply markdown" });
  #sourceList = new SourcesView();
  #warnings = element("ul", { className: "warnings", ariaLabel: "Warnings" });
  #outcome = element("p");
  #actions = element("div", { className: "actions" });
  #copy = iconButton("content_copy", "Copy reply", () => this.#copyText());
  #retry;
  #delete;
  #onDecide;
  #sessionId;
  #sources = null;
  #downloads;
  #author;
  #files;
  #buttons;
  #ratings = element("ul", { className: "ratings", ariaLabel: "Ratings" });
  #time;
  #approval = {};
  #hasAttempt;
  #text = "";
  #textToCopy = "";
  #renderedState;
  #transcriptState;

  constructor(sessionId, id, { onRetry, onDelete, onDecide }) {
    this.#sessionId = sessionId;
    this.root.onclick = ({ target }) => this.#openSource(target.closest("[data-source]"));
    this.#onDecide = onDecide;
    this.#retry = iconButton("refresh", "Retry", () => onRetry(id));
    this.#delete = iconButton("delete", "Delete", () => onDelete(id, this.#hasAttempt));
    this.#retry.append("Retry");
    this.#delete.append("Delete");
    this.#copy.append("Copy");
  }

  update(turn, { active, busy, waiting, readOnly, isPaused, ratings }) {
    const { attempt, messages, draft } = turn;
    const reply = messages.find((message) => message.role === "assistant");
    const text = reply?.text ?? draft;
    const state = [attempt?.status, attempt?.steps.length, active, busy, waiting, readOnly, isPaused];
    const ownRatings = ratings.filter((each) => each.message_id === reply?.id);
    state.push(...messages.map(versionOf), JSON.stringify(ownRatings));
    if (text === this.#text && state.join() === this.#renderedState) return;
    this.#renderedState = state.join();

    // A source may arrive after the text that cites it.
    const sources = sourcesIn(attempt?.steps ?? []);
    if (reply?.sender) {
      // A person typed this reply, so it is not Markdown.
      Object.assign(this.#reply, { className: "reply typed", dir: "auto" });
      setText(this.#reply, (this.#text = text));
    } else if (text !== this.#text || sources?.size !== this.#sources?.size) {
      const isAgent = attempt?.steps.some(({ kind }) => kind === "knowledge");
      renderMarkdown(this.#reply, (this.#text = text), sources, isAgent);
    }
    this.#sources = sources;
    if (sources) this.#sourceList.update(sources);
    if (sources && reply && attempt.status === "completed") {
      this.#downloads ??= downloadsView(this.#sessionId, attempt.id, sources.size > 0);
    }
    if (reply) this.#reply.id = `message-${reply.id}`;
    if (reply?.sender) this.#author ??= element("p", { className: "sender" }, reply.sender.name);
    this.#ratings.replaceChildren(...ownRatings.map(ratingView));
    if (reply) this.#buttons ??= buttonsView(reply.segments);
    if (reply) this.#files ??= attachmentsView(reply.segments);
    else if (attempt?.status === "failed") this.#files ??= attachmentsView(filesOf(attempt));
    const steps = attempt?.steps.filter(isVisibleStep) ?? [];
    const approval = active && steps.at(-1)?.kind === "approval" && steps.at(-1);
    this.#updateSteps(steps, active);
    const warnings = attempt?.warnings ?? [];
    if (warnings.length !== this.#warnings.children.length) {
      this.#warnings.replaceChildren(...warnings.map(warningView));
    }
    this.#updateOutcome(turn, active, waiting);
    if (approval) setText(this.#outcome, "Waiting for approval");
    this.#updateActions(turn, busy, readOnly, isPaused);
    this.root.ariaBusy = String(active);
    setChildren(this.root, [
      ...messages.filter((each) => each !== reply).map((each) => this.#viewOf(each)),
      steps.length && this.#steps,
      sources?.size && this.#sourceList.root,
      this.#author,
      text && this.#reply,
      this.#files,
      this.#buttons,
      ownRatings.length && this.#ratings,
      warnings.length && this.#warnings,
      approval && this.#approvalView(approval, readOnly),
      this.#outcome.textContent && this.#outcome,
      !active && this.#actions,
    ]);
    this.#updateTranscripts(messages.filter((each) => each !== reply), attempt?.steps ?? []);
  }

  #updateActions(turn, busy, readOnly, isPaused) {
    const { attempt, messages } = turn;
    const [first] = messages;
    this.#hasAttempt = Boolean(attempt);
    this.#textToCopy = attempt ? this.#text : first.text;
    this.#copy.ariaLabel = this.#copy.title = this.#text ? "Copy reply" : "Copy message";
    this.#retry.disabled = busy;
    this.#time ??= timestamp((attempt ?? first).created_at);
    this.#actions.classList.toggle("of-user", !attempt && first.role === "user");
    setChildren(this.#actions, [
      this.#textToCopy && navigator.clipboard && this.#copy,
      !readOnly && !isPaused && attempt && this.#retry,
      !readOnly && !awaitsAttempt(turn) && this.#delete,
      this.#downloads,
      this.#time,
    ]);
  }

  #approvalView(step, readOnly) {
    const key = `${step.id} ${readOnly}`;
    if (key !== this.#approval.key) {
      this.#approval = { key, view: approvalView(step, !readOnly && this.#onDecide) };
    }
    return this.#approval.view;
  }

  /** Fetch the transcripts at first, and again whenever a step says that there is a new one. */
  #updateTranscripts(questions, steps) {
    const ids = steps.filter(({ kind }) => kind === "transcript").map((step) => step.data.attachment_id);
    const state = `${questions.map(versionOf)} ${ids.length}`;
    if (state === this.#transcriptState) return;
    this.#transcriptState = state;
    for (const each of questions) showTranscripts(each, this.#viewOf(each), ids);
  }

  #viewOf(message) {
    const key = versionOf(message);
    if (!this.#messages.has(key)) this.#messages.set(key, messageView(message));
    return this.#messages.get(key);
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
    const text = active ? ACTIVE_LABELS[status] : waiting ? "Waiting its turn" : failureText(turn);
    const failed = status === "failed";
    this.#outcome.className = failed ? "banner problem" : `outcome ${active ? "working" : ""}`;
    this.#outcome.classList.toggle("waiting", waiting);
    setText(this.#outcome, text ?? "");
  }

  async #openSource(button) {
    if (!button) return;
    const { source: number } = button.dataset;
    await showSource(this.#sources.get(Number(number)));
    // If the paragraph was still streaming, its button has been replaced by a new one.
    if (!button.isConnected) this.#reply.querySelector(`[data-source="${number}"]`)?.focus();
  }

  async #copyText() {
    try {
      await navigator.clipboard.writeText(this.#textToCopy);
    } catch {
      return showAlert("The browser did not allow copying.");
    }
    this.#copy.replaceChildren(icon("check"), "Copied");
    setTimeout(() => this.#copy.replaceChildren(icon("content_copy"), "Copy"), 2000);
  }
}
