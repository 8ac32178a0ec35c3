// Messages that are not in the conversation yet. They are sent one at a time, to keep their order.

import { Backoff, newId } from "../lib/network.js";

const SERVER_ERROR_TRIES = 4;

export class Outbox {
  /**
   * An entry has `id` and `text`, and may have:
   * - `files`, each with a `name` and the `token` of its upload;
   * - `buttonToken` and `offerId`, if it is the press of a button of that message;
   * - `messageId`, once the server has confirmed it;
   * - `delayedBy`, the error after which it is still being tried;
   * - `error`, after which it waits for the visitor;
   * - `mayBeStored`, if a request for it had an unknown outcome;
   * - `isShown`, if the conversation seems to have it already.
   */
  entries = [];
  #api;
  #onChange;
  #queue = Promise.resolve();
  #backoff = new Backoff();

  /** `onChange` is called with the entry that changed. */
  constructor(api, onChange) {
    this.#api = api;
    this.#onChange = onChange;
  }

  add(text, more) {
    this.entries.push({ id: newId(), text, ...more, controller: new AbortController() });
    this.send(this.entries.at(-1));
  }

  /** Send or resend an entry. Its id does not change, so the server stores it only once. */
  send(entry) {
    entry.error = null;
    this.#onChange(entry);
    this.retryNow();
    this.#queue = this.#queue.then(() => this.#deliver(entry));
  }

  retryNow() {
    this.#backoff.skip();
  }

  remove(entry) {
    entry.controller.abort();
    this.entries = this.entries.filter((each) => each !== entry);
    if (entry.delayedBy) this.retryNow();
  }

  /**
   * Take note of a message that the stream has shown. The stream may be faster than the response
   * that holds the message's id. An entry with the same text is then hidden, but it is still sent,
   * because the visitor may have written that text twice.
   */
  acknowledge({ id, text }) {
    const confirmed = this.entries.find((each) => each.messageId === id);
    if (confirmed) return this.remove(confirmed);
    const sending = this.entries.find((each) => !each.messageId && !each.error);
    if (sending?.text === text) sending.isShown = true;
  }

  /** Return the unconfirmed entries as JSON for `restore()`, or null if there are none. */
  serialize() {
    const unconfirmed = this.entries.filter((entry) => !entry.messageId);
    const saved = unconfirmed.map(({ id, text, files, buttonToken, offerId, error, mayBeStored }) => {
      const uploads = files?.map(({ name, token }) => ({ name, token }));
      const content = { id, text, files: uploads, buttonToken, offerId };
      // The next page brings a new user token, so a message that the old one failed is sent then.
      if (!error || error.code === "invalid_user_token") return { ...content, mayBeStored: true };
      const { status, code, message, details, retryAt } = error;
      return { ...content, mayBeStored, error: { status, code, message, details, retryAt } };
    });
    return saved.length ? JSON.stringify(saved) : null;
  }

  /** Replace the entries with serialized ones, and resume those that were being sent. */
  restore(json) {
    for (const entry of this.entries) this.remove(entry);
    try {
      const saved = JSON.parse(json) ?? [];
      this.entries = saved.map((entry) => ({ ...entry, controller: new AbortController() }));
    } catch {
      return; // Any script of the host page can write to the storage.
    }
    for (const entry of this.entries) if (!entry.error) this.send(entry);
  }

  /** Keep trying while the server cannot be reached, but not while it answers with errors. */
  async #deliver(entry) {
    const { signal } = entry.controller;
    this.#backoff.failures = 0;
    for (let serverErrors = 0; !signal.aborted && !entry.messageId && !entry.error; ) {
      try {
        entry.messageId = (await this.#api.send(entry, signal)).message_id;
      } catch (error) {
        if (signal.aborted) return;
        entry.mayBeStored = mayBeStoredAfter(error, entry.mayBeStored);
        if (isUnreachable(error) || (error.status >= 500 && ++serverErrors < SERVER_ERROR_TRIES)) {
          if (entry.delayedBy?.code !== error.code) entry.delayedBy = error;
          this.#onChange(entry);
          await this.#backoff.wait(error);
          continue;
        }
        entry.error = Object.assign(error, { retryAt: Date.now() + 1000 * error.retryAfter });
      }
      Object.assign(entry, { delayedBy: null, isShown: false });
      if (!signal.aborted) this.#onChange(entry);
    }
  }
}

/** Return whether nothing answered, or only a proxy did. */
export function isUnreachable({ status, code }) {
  return !status || (status >= 500 && code === "http_error");
}

function mayBeStoredAfter(error, before) {
  // The repeat of a stored message never gets these errors.
  if (["rate_limited", "file_expired"].includes(error.code)) return false;
  if (error.details?.reason === "busy") return before;
  return before || !error.status || error.status >= 500;
}
