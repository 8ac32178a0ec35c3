// The open session: its header, its state, and what can be done to it.

import { clearAlert, reporting, showAlert } from "./alerts.js";
import { Composer } from "./composer.js";
import { ask, confirmThen } from "./dialogs.js";
import { byId, setText } from "./elements.js";
import { handleView } from "./parts.js";
import { Transcript } from "./transcript.js";
import { answererOf, client, explain, titleOf } from "./workspace.js";

const CONNECTIONS = {
  connecting: "Connecting…",
  live: "Live",
  reconnecting: "Reconnecting…",
  closed: "Disconnected",
};
const UNKNOWN_SESSION = "This session was deleted, or belongs to another workspace.";

export class Conversation {
  #live = null;
  #frame = null;
  #soughtId = null;
  #listeners;
  #transcript = new Transcript({
    onRetry: (attemptId) => this.#retry(attemptId),
    onDecide: (step, allowed) =>
      reporting("The decision was not taken.", () => this.#live.decide(step, allowed)),
    onDelete: (attemptId) => this.#deleteAttempt(attemptId),
  });
  #composer = new Composer({
    onSent: () => {
      this.#transcript.follow();
      this.#listeners.onActivity();
    },
  });

  constructor(listeners) {
    this.#listeners = listeners;
    byId("stop").onclick = () => {
      byId("text").focus();
      this.#stop();
    };
    byId("takeover").onclick = () => this.#switchAnswerer();
    byId("rename").onclick = () => this.#rename();
    byId("archive").onclick = () => this.#setStatus("archived", "It was not archived.", "restore");
    byId("restore").onclick = () => this.#setStatus("active", "It was not restored.", "text");
    byId("delete").onclick = () => this.#deleteSession();
    addEventListener("online", () => this.#live?.reconnectNow());
    addEventListener("keydown", (event) => {
      const meantForOther = event.isComposing || event.target.closest("dialog, input");
      if (event.key === "Escape" && !event.repeat && !meantForOther) this.#stop();
    });
  }

  /** Open a session, at one of its messages if that is given. Null closes it. */
  show(sessionId, messageId) {
    this.#soughtId = messageId;
    if (sessionId !== this.#live?.id) {
      this.#live?.close();
      const live = (this.#live = sessionId ? client.open(sessionId) : null);
      if (!live) return;
      live.addEventListener("change", () => {
        this.#frame ??= requestAnimationFrame(() => {
          this.#frame = null;
          this.#render();
        });
      });
      live.addEventListener(
        "notice",
        ({ message }) => live === this.#live && showAlert(message, ""),
      );
      clearAlert();
      this.#transcript.show(live);
      byId("composer").hidden = false;
      this.#composer.show(live);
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
      ...(session ? [`${answererOf(session)} · `, handleView(session.handle)] : []),
    );
    setText(byId("connection"), CONNECTIONS[connection]);
    byId("connection").dataset.state = connection;
    byId("rename").hidden = byId("archive").hidden = !usable || archived;
    byId("takeover").hidden = !usable || archived || !(session.bot || session.taken_over_by);
    setText(byId("takeover"), session?.taken_over_by ? "Hand back" : "Take over");
    byId("text").placeholder = session?.taken_over_by ? "Write a reply" : "Write a message";
    byId("delete").hidden = !usable;
    byId("archived").hidden = !usable || !archived;
    // Unsent text stays in reach, to be copied, when the session is gone.
    byId("composer").hidden = archived || (Boolean(error) && !byId("text").value);
    byId("stop").hidden = !busy;
    const unknown = !session && error?.status === 404;
    this.#showBanner("ended", unknown ? UNKNOWN_SESSION : error && explain(error));
    this.#showBanner("bot-warning", usable && !archived && this.#botWarning());
    this.#transcript.render(archived || !usable);
    if (session) this.#listeners.onChange(session, error?.status === 404);
    if (session && this.#soughtId) this.#seek();
  }

  #showBanner(id, text) {
    setText(byId(id), text || "");
    byId(id).hidden = !text;
  }

  #botWarning() {
    const { session } = this.#live;
    if (session.taken_over_by) {
      return `The bot is paused. What you write goes to the chat as ${session.taken_over_by}’s reply.`;
    }
    if (!session.bot) return "";
    const chat = `${session.chat.type} chat ${session.chat.id}`;
    const bot = answererOf(session);
    return `This is a real conversation. If you write here, ${bot} sends its reply to ${chat}.`;
  }

  #switchAnswerer() {
    const live = this.#live;
    const method = live.session.taken_over_by ? "DELETE" : "POST";
    reporting("Nothing was changed.", async () => {
      const changed = await client.request(method, `/sessions/${live.id}/takeover`, {});
      live.session.taken_over_by = changed?.taken_over_by ?? null;
      this.#render();
      byId("text").focus();
    });
  }

  #seek() {
    const messageId = this.#soughtId;
    this.#soughtId = null;
    reporting("That message could not be loaded.", async () => {
      if (await this.#transcript.reveal(messageId)) return;
      showAlert("That message was deleted, or is further back than this.", "");
    });
  }

  async #stop() {
    const live = this.#live;
    if (!live?.busy) return;
    clearAlert();
    if ((await live.stop()) === "failed" && live === this.#live && live.busy) {
      showAlert("The request to stop did not get through. Try again.");
    }
  }

  async #retry(attemptId) {
    const live = this.#live;
    const retry = async () => {
      await live.retry(attemptId);
      this.#transcript.follow();
    };
    const consequence = [
      live.turns.at(-1).id !== attemptId && "The question moves to the end and loses this reply.",
      live.session.bot && "The new reply is sent to the bot's real chat.",
    ]
      .filter(Boolean)
      .join(" ");
    if (!consequence) {
      byId("text").focus();
      await reporting("It was not retried.", retry);
    } else if (await confirmThen({ question: "Ask again?", consequence, verb: "Retry" }, retry)) {
      byId("text").focus();
    }
  }

  async #deleteAttempt(attemptId) {
    const live = this.#live;
    const wording = {
      question: "Delete this question and its reply?",
      consequence: "They leave the transcript and the model's history for good.",
      verb: "Delete",
    };
    if (await confirmThen(wording, () => live.deleteAttempt(attemptId))) byId("text").focus();
  }

  #rename() {
    const live = this.#live;
    byId("renamed-title").value = live.session.title;
    ask(byId("rename-dialog"), (fields) => this.#change(live, fields));
    byId("renamed-title").select();
  }

  #setStatus(status, failure, nextFocusId) {
    reporting(failure, async () => {
      await this.#change(this.#live, { status });
      byId(nextFocusId).focus();
      this.#listeners.onActivity();
    });
  }

  async #change(live, fields) {
    const { title, status } = await client.request("PATCH", `/sessions/${live.id}`, fields);
    Object.assign(live.session, { title, status });
    this.#render();
  }

  async #deleteSession() {
    const { id, session } = this.#live;
    const wording = {
      question: `Delete “${titleOf(session)}”?`,
      consequence: "All of its messages and attachments go with it, for good.",
      verb: "Delete",
    };
    if (!(await confirmThen(wording, () => client.request("DELETE", `/sessions/${id}`)))) return;
    this.#composer.discard(id);
    this.#listeners.onDeleted(session);
  }
}
