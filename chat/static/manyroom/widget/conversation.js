// A visitor's conversation, kept up to date by server-sent events.

import { Backoff, backoffMs } from "../lib/network.js";
import { Outbox } from "./outbox.js";
import { Uploads } from "./uploads.js";

// A stream that has not shown a stored message after this long is taken for dead.
const ECHO_TIMEOUT_MS = 3000;
// A bot that is disabled or deleted is unlikely to return soon, so it is asked less often.
const UNAVAILABLE_SLOWDOWN = 4;

/**
 * Fires `change` when its state changes, `reply` with each message that is not the user's, and
 * `switch` when it is loaded anew, as it is for another person.
 */
export class Conversation extends EventTarget {
  messages = [];
  /** The id of the reply that is being written, if any. `draft` is its text so far. */
  replyId = null;
  draft = "";
  /** One of "", "reconnecting", "unavailable" and "expired". */
  connectionProblem = "";
  /** One of "bot", "waiting", "human" and "resolved". `staffName` is the person who answers. */
  handling = "bot";
  staffName = "";
  /** The visitor's ratings by message id, each with `rating` and `has_comment`. */
  ratings = {};
  #staleButtons = new Set();
  /** It is aborted when the person changes, so that a late response is not shown to the next. */
  #person = new AbortController();
  #savedUploads = null;
  #storage;
  #tabStorage;
  #user;
  /** The id of the user whose unsent text is loaded, or null for the anonymous visitor. */
  #owner;
  #savedOutbox = null;
  #stream = null;
  #backoff = new Backoff();

  /** `storage` is shared by all tabs. `tabStorage` keeps this tab's unsent text. */
  constructor(api, user, { storage, tabStorage, uploadLimits }) {
    super();
    this.api = api;
    this.#storage = storage;
    this.#tabStorage = tabStorage;
    this.#user = user;
    this.outbox = new Outbox(api, (entry) => this.#onOutboxChange(entry));
    this.uploads = new Uploads(uploadLimits, {
      upload: (file, signal) => this.#asKnownVisitor(() => api.upload(file, signal), signal),
      onChange: () => this.#changed(),
    });
    storage.watch("token", () => this.isAnonymous && this.#restart());
    for (const name of ["read", "user-read"]) storage.watch(name, () => this.#changed());
    user.addEventListener("change", () => {
      // A user who logs out leaves no text behind for the next person at this browser.
      if (this.#owner !== null) {
        for (const name of ["typed", "outbox", "files"]) tabStorage.set(this.#ownKey(name), null);
      }
      this.#load();
    });
    // The Back button may revive this page after later pages have changed what is stored.
    addEventListener("pageshow", ({ persisted }) => persisted && this.#load());
    user.addEventListener("renew", () => this.#resume());
    // Browsers allow only six connections to a host, so a hidden tab closes its stream.
    document.addEventListener("visibilitychange", () => this.#connect());
    addEventListener("online", () => this.#connect());
    this.#load();
  }

  /** The text in the message box. */
  get typedText() {
    return this.#tabStorage.get(this.#ownKey("typed")) ?? "";
  }

  set typedText(text) {
    this.#tabStorage.set(this.#ownKey("typed"), text || null);
  }

  /** `more` has the other fields of an outbox entry. */
  send(text, more) {
    this.outbox.add(text, more);
    this.#backoff.skip();
  }

  press(message, { label, token }) {
    if (!this.buttonState(message)) this.send(label, { buttonToken: token, offerId: message.id });
  }

  /** Return "used" or "stale" if the message's buttons cannot be pressed, or else "". */
  buttonState({ id }) {
    const isPressed = this.outbox.entries.some(({ offerId }) => offerId === id);
    if (isPressed || this.messages.some((each) => each.uses_buttons_of === id)) return "used";
    return this.#staleButtons.has(id) ? "stale" : "";
  }

  /** Store a rating, or withdraw it with null. */
  async rate(messageId, rating, comment) {
    const { signal } = this.#person;
    const stored = await this.api.rate(messageId, rating, comment);
    if (signal.aborted) return;
    this.ratings[messageId] = stored;
    this.#changed();
  }

  async askForPerson() {
    const { signal } = this.#person;
    await this.#asKnownVisitor(() => this.api.askForPerson(signal), signal);
    if (!signal.aborted) this.#connect(); // This may have created the session.
  }

  /** Make a request. If the visitor's token has expired, repeat it as a new visitor. */
  async #asKnownVisitor(request, signal) {
    const { token } = this.api;
    try {
      return await request();
    } catch (error) {
      if (error.code !== "unknown_visitor" || signal.aborted) throw error;
      if (token === this.api.token) this.#forgetVisitor();
      return request();
    }
  }

  get isAnonymous() {
    return !this.#user.token;
  }

  get #readKey() {
    return this.isAnonymous ? "read" : "user-read";
  }

  /** The number of messages after the last one that the visitor has read or written. */
  get unreadCount() {
    const readId = this.#storage.get(this.#readKey);
    const last = this.messages.findLastIndex(({ id, role }) => id === readId || role === "user");
    return this.messages.length - 1 - last;
  }

  markRead() {
    if (!this.unreadCount) return;
    this.#storage.set(this.#readKey, this.messages.at(-1).id);
    this.#changed();
  }

  async stop() {
    if (this.replyId) await this.api.stop(this.replyId);
  }

  /** Start again as a new visitor, so that this browser can no longer read the old conversation. */
  startNew() {
    this.stop().catch(() => {}); // A failure is harmless, because that reply is not shown again.
    for (const entry of this.outbox.entries) this.outbox.remove(entry);
    this.#forgetVisitor();
    this.#restart();
    this.uploads.sendAgain(); // An upload belongs to its visitor.
  }

  discard(entry) {
    this.outbox.remove(entry);
    this.#changed();
  }

  #ownKey(name) {
    return this.#owner === null ? name : `${name}:${this.#owner}`;
  }

  /** Load the current person's conversation, with what they have not sent from this tab. */
  #load() {
    this.#owner = this.#user.id;
    this.#person.abort();
    this.#person = new AbortController();
    this.#savedUploads = this.#tabStorage.get(this.#ownKey("files"));
    this.uploads.restore(this.#savedUploads);
    this.#backoff = new Backoff();
    this.#savedOutbox = this.#tabStorage.get(this.#ownKey("outbox"));
    this.outbox.restore(this.#savedOutbox);
    this.#restart();
    this.dispatchEvent(new Event("switch"));
  }

  #clear() {
    Object.assign(this, { messages: [], replyId: null, draft: "", connectionProblem: "" });
    Object.assign(this, { handling: "bot", staffName: "", ratings: {} });
  }

  #forgetVisitor() {
    for (const name of ["token", "read"]) this.#storage.set(name, null);
    this.#clear();
  }

  #restart() {
    for (const entry of this.outbox.entries) if (entry.messageId) this.outbox.remove(entry);
    this.#clear();
    this.#connect();
    this.#changed();
  }

  /** Reconnect with the user's new token, and send the messages that the old one failed. */
  #resume() {
    this.#connect();
    for (const entry of this.outbox.entries) {
      if (entry.error?.code === "invalid_user_token") this.outbox.send(entry);
    }
  }

  #onOutboxChange(entry) {
    if (entry.error?.code === "stale_button") {
      this.#staleButtons.add(entry.offerId);
      return this.discard(entry);
    }
    if (entry.error?.code === "unknown_visitor" && !entry.wasResent) {
      entry.wasResent = true;
      this.#forgetVisitor();
      this.#connect();
      return this.outbox.send(entry);
    }
    // The page may have renewed the token while the request was under way.
    if (entry.error?.token && entry.error.token !== this.api.token) return this.outbox.send(entry);
    if (entry.messageId) {
      if (this.messages.some(({ id }) => id === entry.messageId)) this.outbox.remove(entry);
      const isMissing = () => this.outbox.entries.includes(entry);
      // If there are no messages, the stream may have been opened before the session existed.
      if (!this.#stream || this.connectionProblem || !this.messages.length) this.#connect();
      else setTimeout(() => isMissing() && this.#connect(), ECHO_TIMEOUT_MS);
    }
    this.#changed();
  }

  #connect() {
    this.#stream?.abort();
    this.#stream = null;
    if (document.hidden || !this.api.token) return;
    const stream = (this.#stream = new AbortController());
    this.#keepConnected(stream.signal).then(() => this.#stream === stream && (this.#stream = null));
  }

  async #keepConnected(signal) {
    const backoff = this.#backoff;
    await backoff.allowed;
    while (!signal.aborted) {
      let reason = {};
      try {
        for await (const frame of this.api.frames(signal)) {
          if (frame.type === "end") reason = frame;
          else this.#apply(frame);
          if (frame.type === "heartbeat" || frame.type === "delta") backoff.failures = 0;
        }
      } catch (error) {
        reason = error;
      }
      if (signal.aborted || reason.code === "no_conversation") return;
      if (reason.code === "unknown_visitor") {
        this.#forgetVisitor();
        return this.#changed();
      }
      // After an `end` frame, one more request tells the page why the token was refused.
      if (reason.code === "invalid_user_token" && reason.type !== "end") {
        this.connectionProblem = "expired";
        return this.#changed();
      }
      const isUnavailable = reason.code === "bot_disabled" || reason.status === 404;
      if (isUnavailable) this.connectionProblem = "unavailable";
      else if (backoff.failures || reason.retryAfter) this.connectionProblem = "reconnecting";
      this.#changed();
      const slowdown = isUnavailable ? UNAVAILABLE_SLOWDOWN : 1;
      await backoff.wait(reason, slowdown * backoffMs(backoff.failures));
    }
  }

  #apply(frame) {
    switch (frame.type) {
      case "snapshot": {
        const known = new Set(this.messages.map(({ id }) => id));
        for (const message of frame.messages) {
          if (message.role === "user" && !known.has(message.id)) this.outbox.acknowledge(message);
        }
        this.messages = frame.messages;
        // During an upgrade, an older server may send a snapshot without these.
        const { handling = "bot", name: staffName = "", ratings = {} } = frame;
        Object.assign(this, { handling, staffName, ratings });
        for (const id of frame.stale_buttons ?? []) this.#staleButtons.add(id);
        this.connectionProblem = "";
        this.outbox.retryNow();
        if (frame.reply_id !== this.replyId) this.#setReply(frame.reply_id);
        break;
      }
      case "message":
        this.#add(frame.message);
        break;
      case "handling":
        this.handling = frame.handling ?? this.handling;
        this.staffName = frame.name ?? this.staffName;
        break;
      case "busy":
        this.#setReply(frame.reply_id);
        break;
      case "delta": // Within one connection, a delta either replaces the text or appends to it.
        this.draft = (frame.offset ? this.draft : "") + frame.text;
        break;
      case "deleted":
        this.messages = this.messages.filter(({ id }) => !frame.message_ids.includes(id));
      // falls through
      case "idle":
        if (frame.reply_id === this.replyId) this.#setReply(null);
        break;
      default:
        return;
    }
    this.#changed();
  }

  #add(message) {
    this.messages.push(message);
    if (message.role === "user") return this.outbox.acknowledge(message);
    if (message.reply_id === this.replyId) this.#setReply(null);
    this.dispatchEvent(new CustomEvent("reply", { detail: message }));
  }

  #setReply(replyId) {
    this.replyId = replyId;
    this.draft = "";
  }

  #changed() {
    const unsent = this.outbox.serialize();
    if (unsent !== this.#savedOutbox) this.#tabStorage.set(this.#ownKey("outbox"), unsent);
    this.#savedOutbox = unsent;
    const files = this.uploads.serialize();
    if (files !== this.#savedUploads) this.#tabStorage.set(this.#ownKey("files"), files);
    this.#savedUploads = files;
    this.dispatchEvent(new Event("change"));
  }
}
