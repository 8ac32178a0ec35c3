// Messages that the conversation does not show yet. They go one at a time, so they keep their order.

const RETRY_MS = [500, 2000, 5000];

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Outbox {
  /** Each has `id` and `text`, and later `error` or the `messageId` that it was stored under. */
  entries = [];
  #server;
  #onchange;
  #line = Promise.resolve();

  /** `onchange` gets the entry that changed. */
  constructor(server, onchange) {
    this.#server = server;
    this.#onchange = onchange;
  }

  add(text) {
    // `randomUUID` is missing on plain HTTP.
    const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
    this.entries.push({ id, text, dropping: new AbortController() });
    this.send(this.entries.at(-1));
  }

  /** The id stays the same, so the server stores it once however often it is sent. */
  send(entry) {
    entry.error = null;
    this.#onchange(entry);
    this.#line = this.#line.then(() => this.#deliver(entry));
  }

  drop(entry) {
    entry.dropping.abort();
    this.entries = this.entries.filter((each) => each !== entry);
  }

  /** The stream may show a message before its request is answered. Then only its text tells. */
  noteShown({ id, text }) {
    const entry =
      this.entries.find((each) => each.messageId === id) ??
      this.entries.find((each) => each.mayBeStored && !each.messageId && each.text === text);
    if (entry) this.drop(entry);
  }

  async #deliver(entry) {
    const { signal } = entry.dropping;
    for (const wait of [...RETRY_MS, null]) {
      if (signal.aborted) return;
      try {
        entry.mayBeStored = true;
        entry.messageId = (await this.#server.send(entry.id, entry.text, signal)).message_id;
        break;
      } catch (error) {
        entry.mayBeStored = !error.status || error.status >= 500;
        if (wait === null || !entry.mayBeStored) {
          entry.error = error;
          break;
        }
        await pause(wait);
      }
    }
    if (!signal.aborted) this.#onchange(entry);
  }
}
