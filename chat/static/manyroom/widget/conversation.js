// A visitor's conversation, kept true to the server's. It fires `change`, and `reply` with a message.

import { Outbox, pause } from "./outbox.js";

const LONGEST_BACKOFF_MS = 30_000;

export class Conversation extends EventTarget {
  messages = [];
  /** The reply that is being written, if any, and its text so far. */
  replyId = null;
  draft = "";
  /** "", "reconnecting" or "unavailable". */
  trouble = "";
  #memory;
  #following = null;

  constructor(server, memory) {
    super();
    this.server = server;
    this.#memory = memory;
    this.outbox = new Outbox(server, (entry) => this.#noteSending(entry));
    memory.watch("token", () => this.#begin());
    memory.watch("read", () => this.#changed());
    // Browsers allow six connections to a host, so a tab that is out of view gives up its own.
    document.addEventListener("visibilitychange", () => this.#connect());
    addEventListener("online", () => this.#connect());
    this.#connect();
  }

  get hasUnread() {
    const last = this.messages.at(-1);
    return Boolean(last && last.role !== "user" && last.id !== this.#memory.get("read"));
  }

  markRead() {
    if (!this.hasUnread) return;
    this.#memory.set("read", this.messages.at(-1).id);
    this.#changed();
  }

  async stop() {
    if (this.replyId) await this.server.stop(this.replyId);
  }

  /** As a new visitor, so that nothing of the old conversation stays within this browser's reach. */
  startAnew() {
    this.stop().catch(() => {}); // Nobody will read that reply either way.
    this.#forgetVisitor();
    this.#begin();
  }

  discard(entry) {
    this.outbox.drop(entry);
    this.#changed();
  }

  #forgetVisitor() {
    for (const name of ["token", "read"]) this.#memory.set(name, null);
    Object.assign(this, { messages: [], replyId: null, draft: "", trouble: "" });
  }

  #begin() {
    for (const entry of this.outbox.entries) this.outbox.drop(entry);
    Object.assign(this, { messages: [], replyId: null, draft: "", trouble: "" });
    this.#connect();
    this.#changed();
  }

  #noteSending(entry) {
    if (entry.error?.code === "unknown_visitor" && !entry.wasRefused) {
      entry.wasRefused = true;
      this.#forgetVisitor();
      this.#connect();
      return this.outbox.send(entry);
    }
    if (entry.messageId) {
      if (this.messages.some(({ id }) => id === entry.messageId)) this.outbox.drop(entry);
      // Without messages, the stream may be one that began before there was a session.
      if (!this.#following || this.trouble || !this.messages.length) this.#connect();
    }
    this.#changed();
  }

  #connect() {
    this.#following?.abort();
    this.#following = null;
    if (document.hidden || !this.#memory.get("token")) return;
    const mine = (this.#following = new AbortController());
    this.#follow(mine.signal).then(() => this.#following === mine && (this.#following = null));
  }

  async #follow(signal) {
    for (let failures = 0; !signal.aborted; failures++) {
      let ending = {};
      try {
        for await (const frame of this.server.frames(signal)) {
          if (frame.type === "end") ending = frame;
          else this.#apply(frame);
          if (frame.type === "heartbeat" || frame.type === "delta") failures = 0;
        }
      } catch (error) {
        ending = error;
      }
      if (signal.aborted || ending.code === "no_conversation") return;
      if (ending.code === "unknown_visitor") {
        this.#forgetVisitor();
        return this.#changed();
      }
      if (ending.code === "bot_disabled") this.trouble = "unavailable";
      else if (failures) this.trouble = "reconnecting";
      this.#changed();
      const backoff = Math.min(500 * 2 ** failures, LONGEST_BACKOFF_MS) * (0.5 + Math.random());
      await pause(Math.max(backoff, 1000 * (ending.retryAfter ?? 0)));
    }
  }

  #apply(frame) {
    switch (frame.type) {
      case "snapshot": {
        const known = new Set(this.messages.map(({ id }) => id));
        for (const message of frame.messages) {
          if (message.role === "user" && !known.has(message.id)) this.outbox.noteShown(message);
        }
        this.messages = frame.messages;
        this.trouble = "";
        if (frame.reply_id !== this.replyId) this.#await(frame.reply_id);
        break;
      }
      case "message":
        this.#add(frame.message);
        break;
      case "busy":
        this.#await(frame.reply_id);
        break;
      case "delta": // Within one connection, text is only ever begun afresh or added to.
        this.draft = (frame.offset ? this.draft : "") + frame.text;
        break;
      case "deleted":
        this.messages = this.messages.filter(({ id }) => !frame.message_ids.includes(id));
      // falls through
      case "idle":
        if (frame.reply_id === this.replyId) this.#await(null);
        break;
      default:
        return;
    }
    this.#changed();
  }

  #add(message) {
    this.messages.push(message);
    if (message.role === "user") return this.outbox.noteShown(message);
    if (message.reply_id === this.replyId) this.#await(null);
    this.dispatchEvent(new CustomEvent("reply", { detail: message }));
  }

  #await(replyId) {
    this.replyId = replyId;
    this.draft = "";
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
