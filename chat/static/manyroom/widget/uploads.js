// The files that will go with the next message. Each is uploaded as soon as it is chosen.

export class Uploads {
  /**
   * An item has `name`, and `file` unless it is from an earlier page. It has `token` once it is
   * uploaded, or `error` if that failed.
   */
  items = [];
  #upload;
  #onChange;

  constructor(limits, { upload, onChange }) {
    this.limits = limits ?? { allowed: "nobody" };
    this.#upload = upload;
    this.#onChange = onChange;
  }

  get isFull() {
    return this.items.length >= this.limits.max_files;
  }

  add(file) {
    this.items.push({ name: file.name, file });
    this.start(this.items.at(-1));
  }

  async start(item) {
    item.controller?.abort();
    const { signal } = (item.controller = new AbortController());
    Object.assign(item, { token: null, error: this.#problemOf(item.file) });
    this.#onChange();
    if (item.error) return;
    const result = await this.#upload(item.file, signal).then(
      (token) => ({ token }),
      (error) => ({ error: Object.assign(error, { retryAt: Date.now() + 1000 * error.retryAfter }) }),
    );
    if (signal.aborted) return;
    Object.assign(item, result);
    this.#onChange();
  }

  /** Return whether another try could upload the item. */
  canRetry({ file, error }) {
    return Boolean(error) && !this.#problemOf(file);
  }

  sendAgain() {
    for (const item of this.items) this.start(item);
  }

  remove(item) {
    item.controller?.abort();
    this.items = this.items.filter((each) => each !== item);
    this.#onChange();
  }

  /** Hand the items to a message. */
  takeAll() {
    return this.items.splice(0);
  }

  /** Take back the items of a message that was not sent. */
  putBack(items, { areExpired }) {
    this.items.unshift(...items);
    if (areExpired) for (const item of items) this.start(item);
  }

  /** Return the items as JSON for `restore()`, or null if there are none. */
  serialize() {
    const saved = this.items.map(({ name, token }) => ({ name, token }));
    return saved.length ? JSON.stringify(saved) : null;
  }

  /** Replace the items. One whose upload had not finished asks to be attached again. */
  restore(json) {
    for (const item of this.takeAll()) item.controller?.abort();
    try {
      const saved = JSON.parse(json) ?? [];
      this.items = saved.map(({ name, token }) => ({ name, token, error: !token && this.#problemOf() }));
    } catch {
      // Any script of the host page can write to the storage.
    }
  }

  #problemOf(file) {
    if (!file) return { code: "file_expired" };
    if (!file.size) return { code: "empty" };
    return file.size > this.limits.max_bytes ? { code: "attachment_too_large" } : null;
  }
}
