// Tells the server how far the user has read the open session.

import { client } from "./workspace.js";

export class ReadMarks {
  #marked = new Map();
  #onMarked;

  constructor({ onMarked }) {
    this.#onMarked = onMarked;
  }

  async update({ id, session, messages, error }) {
    if (!session || error || document.hidden) return;
    if (!["waiting", "human"].includes(session.handling)) return;
    const position = [...messages.values()].reduce(
      (last, each) => (each.role === "user" ? Math.max(last, each.position) : last),
      0,
    );
    if (position <= (this.#marked.get(id) ?? 0)) return;
    this.#marked.set(id, position);
    try {
      await client.request("POST", `/desk/sessions/${id}/read`, { position });
      this.#onMarked();
    } catch {
      this.#marked.delete(id); // The session stays unread, and its next change tries again.
    }
  }
}
