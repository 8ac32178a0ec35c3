// A session's unsent message. It is kept in the tab's storage, so that it survives a reload.

import { newId } from "../client.js";

const textKey = (sessionId) => `manyroom.unsent.${sessionId}`;
const detailsKey = (sessionId) => `${textKey(sessionId)}.details`;

export class UnsentMessage {
  text = "";
  /** Each has the `name` of its file and, once that is stored, its `attachment`. */
  uploads = [];
  buttons = [];
  /** Whether it was begun as a reply in the bot's place. It is null while that is not known. */
  inPerson = null;
  sending = false;
  #sessionId;
  #lastTry = null;

  constructor(sessionId) {
    this.#sessionId = sessionId;
    this.text = sessionStorage.getItem(textKey(sessionId)) ?? "";
    const saved = JSON.parse(sessionStorage.getItem(detailsKey(sessionId)));
    if (!saved) return;
    this.inPerson = saved.inPerson;
    this.uploads = saved.attachments.map((attachment) => ({ name: attachment.name, attachment }));
    this.buttons = saved.buttons ?? [];
    this.#lastTry = saved.lastTry;
  }

  static discard(sessionId) {
    for (const key of [textKey, detailsKey]) sessionStorage.removeItem(key(sessionId));
  }

  get isEmpty() {
    return !this.text.trim() && !this.uploads.length && !this.buttons.length;
  }

  /** Whether a send has been tried whose outcome is unknown. */
  get mayHaveArrived() {
    return this.#lastTry !== null;
  }

  /** Change some fields, and store the message. */
  change(fields = {}) {
    Object.assign(this, fields);
    if (this.isEmpty) this.inPerson = this.#lastTry = null;
    UnsentMessage.discard(this.#sessionId);
    if (this.isEmpty) return;
    const attachments = this.uploads.flatMap(({ attachment }) => attachment ?? []);
    const details = { inPerson: this.inPerson, attachments, buttons: this.buttons, lastTry: this.#lastTry };
    try {
      sessionStorage.setItem(detailsKey(this.#sessionId), JSON.stringify(details));
      sessionStorage.setItem(textKey(this.#sessionId), this.text);
    } catch {
      // The storage is full, so the message is kept only until the page is closed.
    }
  }

  /** Return a message id. The same content reuses its id, as a failed send may have arrived. */
  idFor(text, attachments, buttons) {
    const content = JSON.stringify([text, attachments.map(({ id }) => id), ...buttons]);
    if (content !== this.#lastTry?.content) this.#lastTry = { content, id: newId() };
    const { id } = this.#lastTry;
    this.change();
    return id;
  }

  /** Record that the server has certainly not stored the last try. */
  markRefused() {
    this.#lastTry = null;
    this.change();
  }

  clearSent(text, uploads, buttons) {
    if (buttons === this.buttons) this.buttons = [];
    this.#lastTry = null;
    this.change({ text: this.text.startsWith(text) ? this.text.slice(text.length) : this.text });
    uploads.forEach((upload) => this.removeUpload(upload));
  }

  removeUpload(upload) {
    this.change({ uploads: this.uploads.filter((each) => each !== upload) });
    URL.revokeObjectURL(upload.preview);
  }
}
