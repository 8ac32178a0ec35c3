// The open session: its header, its banners and its actions.

import { oncePerFrame } from "../lib/chat-ui.js";
import { setText } from "../lib/dom.js";
import { alertOnError, clearAlert, showAlert } from "./alerts.js";
import { Annotations } from "./annotations.js";
import { Composer } from "./composer.js";
import { ContactPanel } from "./contact.js";
import { confirmAction, showForm } from "./dialogs.js";
import { byId, focusComposer } from "./elements.js";
import { HandlingBar } from "./handling.js";
import { NoteComposer } from "./note-composer.js";
import { handleView } from "./parts.js";
import { ReadMarks } from "./read-marks.js";
import { Transcript } from "./transcript.js";
import { client, errorMessage, isBotPaused, isColleagues, responderName, titleOf } from "./workspace.js";

const CONNECTION_LABELS = {
  connecting: "Connecting…",
  live: "Live",
  reconnecting: "Reconnecting…",
  closed: "Disconnected",
};
const UNKNOWN_SESSION = "This session was deleted, or belongs to another workspace.";

/** Wait for a deletion. It has also succeeded if an earlier try, or a colleague, did it first. */
async function deleted(request) {
  try {
    await request;
  } catch (error) {
    if (error.status !== 404) throw error;
  }
}

export class Conversation {
  #live = null;
  #scheduleRender = oncePerFrame(() => this.#render());
  #targetMessageId = null;
  #listeners;
  #transcript = new Transcript({
    onRetry: (attemptId) => this.#retry(attemptId),
    onDecide: (step, allowed) =>
      alertOnError("Your decision was not saved.", () => this.#live.decide(step, allowed)),
    onDelete: (turnId, hasAttempt) =>
      hasAttempt ? this.#deleteAttempt(turnId) : this.#deleteMessage(turnId),
    onDeleteNote: (noteId) => this.#deleteNote(noteId),
  });
  #composer = new Composer({
    onSent: () => {
      this.#transcript.scrollToEnd();
      this.#listeners.onActivity();
    },
    takeOver: () => this.#handling.takeOver(),
  });
  #noteComposer = new NoteComposer({ onSaved: () => this.#transcript.scrollToEnd() });
  #handling = new HandlingBar({
    onTakenOver: (sessionId) => this.#composer.makeReply(sessionId),
    onChanged: () => {
      this.#render();
      this.#listeners.onActivity();
    },
  });
  #contact = new ContactPanel();
  #readMarks = new ReadMarks({ onMarked: () => this.#listeners.onActivity() });
  #annotations;

  constructor(listeners) {
    this.#listeners = listeners;
    byId("stop").onclick = () => {
      focusComposer();
      this.#stop();
    };
    document.addEventListener("visibilitychange", this.#scheduleRender);
    byId("rename").onclick = () => this.#rename();
    byId("archive").onclick = () =>
      this.#setStatus("archived", "The session was not archived.", "restore");
    byId("restore").onclick = () =>
      this.#setStatus("active", "The session was not restored.", "text");
    byId("delete").onclick = () => this.#deleteSession();
    // Elsewhere, Esc is meant for a menu or a dialog. A bot's reply is too important for a stray key.
    byId("composer").onkeydown = ({ key, repeat, isComposing }) => {
      if (key === "Escape" && !repeat && !isComposing && !this.#live.session?.bot) this.#stop();
    };
  }

  /** Open a session, scrolled to `messageId` if given. A null `sessionId` closes the open one. */
  show(sessionId, messageId) {
    this.#targetMessageId = messageId;
    if (sessionId !== this.#live?.id) {
      this.#live?.close();
      const live = (this.#live = sessionId ? client.open(sessionId) : null);
      if (!live) return this.#contact.render(null);
      this.#annotations = new Annotations(live, this.#scheduleRender);
      live.addEventListener("change", this.#scheduleRender);
      live.addEventListener(
        "notice",
        ({ message }) => live === this.#live && showAlert(message, ""),
      );
      clearAlert();
      this.#transcript.show(live);
      byId("composer").hidden = false;
      this.#composer.show(live);
      this.#noteComposer.show(live.id);
      this.#handling.show(live);
    }
    this.#render();
  }

  #render() {
    if (!this.#live) return;
    const { session, connection, error, busy } = this.#live;
    const archived = session?.status === "archived";
    const usable = Boolean(session) && !error;
    setText(byId("title"), session ? titleOf(session) : error ? "Session unavailable" : "Loading…");
    byId("subtitle").replaceChildren(
      ...(session ? [`${responderName(session)} · `, handleView(session.handle)] : []),
    );
    setText(byId("connection"), CONNECTION_LABELS[connection]);
    byId("connection").dataset.state = connection;
    byId("rename").hidden = byId("archive").hidden = !usable || archived;
    this.#handling.render(usable && !archived);
    this.#contact.render(this.#live);
    this.#readMarks.update(this.#live);
    byId("stop-key").hidden = Boolean(session?.bot);
    const isReply = Boolean(session) && isBotPaused(session);
    byId("text").placeholder = isReply ? "Write a reply" : "Write a message";
    setText(byId("modes").firstElementChild, isReply ? "Reply" : "Message");
    byId("add-buttons").hidden = !isReply && !byId("reply-buttons").children.length;
    byId("modes").hidden = archived || Boolean(error);
    byId("delete").hidden = !usable;
    byId("archived").hidden = !usable || !archived;
    // If the session is no longer available, unsent text stays visible so that it can be copied.
    byId("composer").hidden = archived || (Boolean(error) && !byId("text").value);
    byId("note-form").hidden = archived || (Boolean(error) && !byId("note-text").value);
    byId("stop").hidden = !busy;
    const unknown = !session && error?.status === 404;
    this.#showBanner("ended", unknown ? UNKNOWN_SESSION : error && errorMessage(error));
    this.#showBanner("bot-warning", usable && !archived && this.#botWarning());
    // Yellow marks private notes, so the line above a reply must not have that colour.
    byId("bot-warning").classList.toggle("warning", !isReply);
    this.#transcript.render(archived || !usable, this.#annotations);
    if (session) this.#listeners.onChange(session, error?.status === 404);
    if (session && this.#targetMessageId) this.#scrollToTarget();
  }

  #showBanner(id, text) {
    setText(byId(id), text || "");
    byId(id).hidden = !text;
  }

  #botWarning() {
    const { session } = this.#live;
    if (session.handling === "waiting") return "The bot is paused. Take the session over to reply.";
    if (isColleagues(session)) return "A colleague has this session. You can leave a private note.";
    if (session.taken_over_by) {
      return `The bot is paused. What you write goes to the chat as ${session.taken_over_by}’s reply.`;
    }
    if (!session.bot) return "";
    const chat = `${session.chat.type} chat ${session.chat.id}`;
    const bot = responderName(session);
    return `This is a real conversation. If you write here, ${bot} sends its reply to ${chat}.`;
  }

  #scrollToTarget() {
    const messageId = this.#targetMessageId;
    this.#targetMessageId = null;
    alertOnError("That message could not be loaded.", async () => {
      if (await this.#transcript.reveal(messageId)) return;
      showAlert("That message was deleted, or is older than the messages shown.", "");
    });
  }

  async #stop() {
    const live = this.#live;
    if (!live?.busy) return;
    clearAlert();
    if ((await live.stop()) === "failed" && live === this.#live && live.busy) {
      showAlert("The reply could not be stopped. Try again.");
    }
  }

  async #retry(attemptId) {
    const live = this.#live;
    const retry = async () => {
      await live.retry(attemptId);
      this.#transcript.scrollToEnd();
    };
    const consequence = [
      live.turns.at(-1).id !== attemptId && "The question moves to the end and loses this reply.",
      live.session.bot && "The new reply is sent to the bot's real chat.",
    ]
      .filter(Boolean)
      .join(" ");
    if (!consequence) {
      focusComposer();
      await alertOnError("The question was not retried.", retry);
    } else if (await confirmAction({ question: "Ask again?", consequence, verb: "Retry" }, retry)) {
      focusComposer();
    }
  }

  async #deleteAttempt(attemptId) {
    const live = this.#live;
    const texts = {
      question: "Delete this question and its reply?",
      consequence: "They will be permanently removed from the transcript and the model's history.",
      verb: "Delete",
    };
    if (await confirmAction(texts, () => deleted(live.deleteAttempt(attemptId)))) focusComposer();
  }

  async #deleteMessage(messageId) {
    const live = this.#live;
    const consequence = [
      "It will be permanently removed from the transcript and the model's history.",
      live.session.bot && "If a chat network already has it, it stays there.",
    ]
      .filter(Boolean)
      .join(" ");
    const texts = { question: "Delete this message?", consequence, verb: "Delete" };
    if (await confirmAction(texts, () => deleted(live.deleteMessage(messageId)))) focusComposer();
  }

  async #deleteNote(noteId) {
    const path = `/sessions/${this.#live.id}/notes/${noteId}`;
    const texts = { question: "Delete this note?", consequence: "Your colleagues lose it too.", verb: "Delete" };
    if (await confirmAction(texts, () => deleted(client.request("DELETE", path)))) focusComposer();
  }

  #rename() {
    const live = this.#live;
    byId("renamed-title").value = live.session.title;
    showForm(byId("rename-dialog"), (fields) => this.#updateSession(live, fields));
    byId("renamed-title").select();
  }

  #setStatus(status, failure, nextFocusId) {
    alertOnError(failure, async () => {
      await this.#updateSession(this.#live, { status });
      byId(nextFocusId).focus();
      this.#listeners.onActivity();
    });
  }

  async #updateSession(live, fields) {
    await live.update(fields);
    this.#render();
  }

  async #deleteSession() {
    const { id, session } = this.#live;
    const texts = {
      question: `Delete “${titleOf(session)}”?`,
      consequence: "All of its messages and attachments will be permanently deleted.",
      verb: "Delete",
    };
    const remove = () => deleted(client.request("DELETE", `/sessions/${id}`));
    if (!(await confirmAction(texts, remove))) return;
    this.#composer.discard(id);
    this.#noteComposer.discard(id);
    this.#listeners.onDeleted(session);
  }
}
